# The body of the batch script. slurm.py sets its variables.

# srun reports the highest exit code, but the first is the cause. So each task tries to record its
# own, and whether it had been warned of the time limit. A task's shell outlives that warning,
# SIGTERM, which Slurm sends to the command as well.
first_failure="$PWD/.slurm-$SLURM_JOB_ID.exit"
task='warned=0; trap warned=1 TERM; "${@:2}"; code=$?
if ((code)); then (set -o noclobber; echo $code $warned >"$1") 2>/dev/null; fi
exit $code'

# The warning goes to the tasks alone. This shell gets SIGTERM only when Slurm itself ends the
# job: by scancel, or by a preemption that it requeues by itself.
ended=0
trap 'ended=1' TERM

# run_step COMMAND...: returns only if the tasks crashed, or finished. It sets `code`.
run_step() {
  rm -f "$first_failure"
  srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    bash -c "$task" task "$first_failure" "$@"
  code=$? warned=0
  if [[ -s $first_failure ]]; then read -r code warned <"$first_failure"; fi
  rm -f "$first_failure"

  if ((ended)); then exit "$code"; fi
  # The warning comes only once, so a crash after it must not use up the rest of the time.
  if [[ $final != *" $code "* ]] && ((code == preempted || warned)); then
    if ((${SLURM_RESTART_COUNT:-0} < max_requeues)); then requeue; fi
    exit "$code"
  fi
}

requeue() {
  echo "slurm.py: requeueing" >&2
  for seconds in 1 2 4 8 16 32 64 64; do
    if scontrol requeue "$SLURM_JOB_ID" || ((ended)); then return; fi
    sleep "$seconds"
    if ((ended)); then return; fi
  done
  scontrol requeue "$SLURM_JOB_ID" || echo "slurm.py: not requeued: submit the job again" >&2
}

restarts=0 pause=$first_pause
while true; do
  started=$SECONDS
  run_step "${command[@]}"
  if [[ $final == *" $code "* ]]; then exit "$code"; fi

  if ((SECONDS - started >= forget_seconds)); then restarts=0 pause=$first_pause; fi
  if ((++restarts > max_restarts)); then exit "$code"; fi
  if ((pause > longest_pause)); then pause=$longest_pause; fi
  echo "slurm.py: exit code $code; restart $restarts of $max_restarts in $pause s" >&2
  # The pause is a step too, or a warning that came meanwhile would reach nobody.
  run_step sleep "$pause"
  # srun itself may be what fails.
  if ((code)); then sleep "$pause"; fi
  if ((ended)); then exit "$preempted"; fi
  pause=$((2 * pause))
done
