# Runs a batch script, and keeps a record of it for when Slurm has forgotten the job.
# Arguments: the folder for records, the signals to pass on, and the command.
record="$1/${SLURM_ARRAY_TASK_ID:-job}" curves="${1%/*}/curves" signals=$2
shift 2
started=$(date +%s) output=$(readlink "/proc/$$/fd/1") errors=$(readlink "/proc/$$/fd/2") stopped= notice=

note() {
  printf 'job=%s\nstarted=%s\nended=%s\nexit=%s\nstopped=%s\nnotice=%s\noutput=%s\nerrors=%s\n' \
    "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}" "$started" "$(date +%s)" "$1" "$stopped" "$notice" \
    "$output" "$errors" >"$record.draft" && mv -f "$record.draft" "$record"
}

# Slurm signals every process of a job that it ends, and says why in the job's error output.
stop() {
  if [ -f "/proc/$$/fd/2" ]; then
    notice=$(tail -c 65536 "/proc/$$/fd/2" | grep -a "\*\*\* JOB $SLURM_JOB_ID ON .* \*\*\*" | tail -n 1 | cut -c 1-300)
  fi
  case "$signals" in *TERM*) kill -TERM "$child" 2>/dev/null && [ -z "$notice" ] && return ;; esac
  stopped=yes
  note ""
}

mkdir -p "${record%/*}" && note ""
mkdir -p "$curves" && touch "$curves/started.$(date +%s.%N)"
export SCIENCEDISCOVERY_METRICS="$curves/${SLURM_ARRAY_TASK_ID:-job}.jsonl"
index=0
while secret=$(printenv "SCIENCEDISCOVERY_SECRET_$index"); do
  export "${secret?}" && unset "SCIENCEDISCOVERY_SECRET_$index"
  index=$((index + 1))
done
exec 3<&0
"$@" <&3 3<&- &
child=$!
for signal in $signals; do trap "signalled=yes; kill -$signal $child 2>/dev/null" "$signal"; done
trap 'signalled=yes; stop' TERM

# A signal ends `wait` early, and the next `wait` then gives the child's code.
signalled=yes
while [ -n "$signalled" ]; do
  signalled=
  wait "$child"
  code=$?
  [ "$code" -gt 128 ] || break
done
touch "$curves/ended.$(date +%s.%N)"
note "$code"
exit "$code"
