# Goes before init.sh, whose `await` it uses, to append the container's output to a file too.
# A tee that cannot write to the file goes on with the log.
ganger_file=$GANGER_OUTPUT_FILE ganger_pipe=/dev/shm/.ganger-output-$$
unset GANGER_OUTPUT_FILE
case $ganger_file in /*) ;; "~/"*) ganger_file=$HOME${ganger_file#?} ;; *) ganger_file=./$ganger_file ;; esac
ganger_cause=$({
  mkdir -p "${ganger_file%/*}/" && tee -a "$ganger_file" </dev/null &&
    rm -f $ganger_pipe && mkfifo $ganger_pipe
} 2>&1) || {
  ganger_cause="cannot write the output to $ganger_file: $ganger_cause"
  echo "ganger: $ganger_cause"
  [ -f /dev/termination-log ] && echo "$ganger_cause" >/dev/termination-log
  exit 1
}
tee -a "$ganger_file" <$ganger_pipe &
ganger_tee=$!
exec >$ganger_pipe 2>&1
rm -f $ganger_pipe
trap 'exec >/dev/null 2>&1; await $ganger_tee 50' EXIT
