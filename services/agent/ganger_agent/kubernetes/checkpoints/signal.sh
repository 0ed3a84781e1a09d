# Run in a container: sends signal $1, whose number is $2, as `keeper/termination.py` does.
# With a $3, what a shell with a trap runs does not get it.
signal=$1 number=$2 shell_only=$3

# Sets name, parent, and caught, which has a bit for each of the first 32 signals.
inspect() {
  name= parent= caught=0
  while read -r key value _; do
    case $key in
      Name:) name=$value ;;
      PPid:) parent=$value ;;
      SigCgt:) caught=$((0x${value#????????})) ;;
    esac
  done <"/proc/$1/status"
}

catches() { [ $((caught >> ($1 - 1) & 1)) = 1 ]; }

# A pod may share its processes between containers, or with the host.
is_ours() { [ "/proc/$1/ns/mnt" -ef /proc/$$/ns/mnt ]; }

# Somebody's terminal is no part of the work.
has_terminal() {
  read -r line <"/proc/$1/stat"
  set -- ${line##*") "}
  [ "$5" != 0 ]
}

is_shell() {
  for shell in /bin/sh /bin/bash /bin/zsh /bin/ksh /usr/local/bin/bash; do
    [ "/proc/$1/exe" -ef $shell ] && return 0
  done
  return 1
}

is_launcher() {
  line=
  while read -r part || [ "$part" ]; do line=$line$part; done <"/proc/$1/cmdline"
  case $name:$line in
    torchrun:* | pt_elastic:* | accelerate*:* | deepspeed:* | horovodrun:* | timeout:*) return 0 ;;
    mpirun*:* | mpiexec*:* | orte*:* | prte*:* | hydra_*:* | *-mganger.rsh*) return 0 ;;
    *-mtorch.distributed.* | *-mdeepspeed.launcher.* | *ganger-init*) return 0 ;;
  esac
  return 1
}

# Prints the processes, from this one down, that are to get it.
receivers() (
  inspect "$1"
  own= sure=1
  catches "$number" && ! is_launcher "$1" && own=$1
  is_shell "$1" || { [ "$own" ] && echo "$1" && exit; }
  # Shells catch SIGINT unasked, and bash catches all, SIGSYS too, to run a trap on EXIT.
  { [ "$signal" = INT ] || catches 31; } && sure=
  [ "$own" ] && [ "$shell_only" ] && echo "$1" && exit
  below=$(for pair in $pairs; do [ "${pair%:*}" = "$1" ] && receivers "${pair#*:}"; done)
  [ "$below" ] && [ ! "$sure" ] && own=
  echo $own $below
)

exec 2>/dev/null
pairs= roots=
for path in /proc/[0-9]*; do
  pid=${path#/proc/}
  [ "$pid" != $$ ] && is_ours "$pid" && inspect "$pid" || continue
  if is_ours "$parent"; then
    pairs="$pairs $parent:$pid"
  elif [ "$pid" = 1 ] || ! has_terminal "$pid"; then
    roots="$roots $pid"
  fi
done
for pid in $(for root in $roots; do receivers "$root"; done); do kill -s "$signal" "$pid"; done
exit 0
