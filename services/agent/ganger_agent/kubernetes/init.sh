# A container's first process: runs "$@" as its child, and on SIGTERM finds whom that is meant for.
# It has only the image's shell, and `sleep`. Lines that start with a hash are left out of the pod.
# Every `return` has a number, for within a trap shells differ on what it is without.

# Sets name, state and, if the process has a handler for SIGTERM, catches.
inspect() {
  state=Z catches=
  while read -r key value _; do
    case $key:$value in
      Name:*) name=$value ;;
      State:*) state=$value ;;
      SigCgt:*[4567cdef]???) catches=1 ;;
    esac
  done <"/proc/$1/status"
}

children() {
  for stat in /proc/[0-9]*/stat; do
    read -r line <"$stat" || continue
    case ${line##*") "} in ?" $1 "*) echo "${line%% *}" ;; esac
  done
}

# Whether it, or anything beneath it, has a handler.
saves() (
  inspect "$1"
  [ "$catches" ] && exit 0
  for child in $(children "$1"); do saves "$child" && exit 0; done
  exit 1
)

is_shell() {
  case $name in sh | ash | bash | dash | ksh | zsh) return 0 ;; esac
  for shell in /bin/sh /bin/bash /bin/zsh /usr/local/bin/bash; do
    [ "/proc/$1/exe" -ef $shell ] && return 0
  done
  return 1
}

# These would pass the signal on to whole process groups.
is_launcher() {
  line=
  read -r line <"/proc/$1/cmdline"
  case $name:$line in
    torchrun:* | pt_elastic:* | accelerate:* | deepspeed:* | timeout:*) return 0 ;;
    *-mtorch.distributed.* | *-mdeepspeed.launcher.*) return 0 ;;
  esac
  return 1
}

# A shell opens /dev/null for what it starts with `&`, and only for reading.
in_background() {
  [ "/proc/$1/fd/0" -ef /dev/null ] || return 1
  { read -r _ && read -r _ flags; } <"/proc/$1/fdinfo/0"
  case $flags in *[04]) return 0 ;; esac
  return 1
}

reads_a_pipe() {
  [ -p "/proc/$1/fd/0" ] && ! [ "/proc/$1/fd/0" -ef /dev/fd/9 ]
}

# Until it has gone, or for so many tenths of a second.
await() {
  left=${2:--1}
  while inspect "$1"; [ "$state" != Z ] && [ $left != 0 ]; do
    sleep 0.1 || sleep 1
    left=$((left - 1))
  done
}

# A process with a handler gets the signal, and its children do not. What stands above it is ended
# only when it has gone. A shell is held still meanwhile, so that it runs no further command.
end() {
  inspect "$1"
  [ "$state" = Z ] && return 0
  trapped= later= readers= tenths=0
  if is_shell "$1"; then
    kill -s STOP "$1"
    trapped=$catches
    found=$(children "$1")
  elif { [ "$catches" ] && ! is_launcher "$1"; } || ! saves "$1"; then
    found=
  else
    # It may well end by itself once they have, and with less noise.
    found=$(children "$1") tenths=30
  fi
  for child in $found; do
    if [ "$trapped" ] && in_background "$child"; then
      # The script's own trap decides what becomes of these.
      later="$later $child"
    elif saves "$child"; then
      end "$child" &
    elif reads_a_pipe "$child"; then
      # Such as tee, which ends when its input does.
      readers="$readers $child"
    else
      # A trap runs when its shell's command has ended, which a short one does by itself.
      { [ "$trapped" ] && await "$child" 10; end "$child"; } &
    fi
  done
  wait
  await "$1" $tenths
  kill -s TERM "$1"
  kill -s CONT "$1"
  # A shell with a trap waits for these before it runs it.
  for child in $readers; do { await "$child" 10; end "$child"; } & done
  await "$1"
  for child in $later; do end "$child" & done
  wait
}

finish() {
  while
    wait "$1"
    code=$?
    kill -0 "$1"
  do :; done
}

stop() {
  trap '' TERM
  [ "${ganger_main:=$!}" ] || exit 143
  end "$ganger_main" &
  finish $!
  finish "$ganger_main"
  exit $code
}

trap stop TERM
# The agent sends this when a kill is brought forward, which the kubelet does not act on.
trap 'exit 137' ALRM
ganger_main= ganger_env=
[ /dev/fd/0 -ef /dev/null ] && exec <>/dev/null
exec 9<&0
# What is started with `&` would ignore SIGINT and SIGQUIT. BusyBox has no way to undo that.
env --default-signal true 2>/dev/null && ganger_env='env --default-signal=INT,QUIT'
{ trap - INT QUIT; exec $ganger_env "$@" <&9 9<&-; } &
ganger_main=$!
exec 2>/dev/null
for signal in HUP INT QUIT USR1 USR2; do trap "kill -s $signal $ganger_main" $signal; done
finish "$ganger_main"
exit $code
