# The body of the batch script. slurm.py sets its variables.

# srun reports the highest exit code, but the first is the cause. So each task tries to record its
# own. A task's shell outlives SIGTERM, which Slurm sends to the command as well.
first_failure="$PWD/.slurm-$SLURM_JOB_ID.exit"
task='trap : TERM; "${@:2}"; code=$?
if ((code)); then (set -o noclobber; echo $code >"$1") 2>/dev/null; fi
exit $code'

# The warning before the time limit goes to the tasks alone. This shell gets SIGTERM only when
# Slurm itself ends the job: by scancel, or by a preemption that it requeues by itself.
ended=0
trap 'ended=1' TERM

for ((restarts = 0; ; restarts++)); do
  rm -f "$first_failure"
  srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    bash -c "$task" task "$first_failure" "${command[@]}"
  code=$?
  if [[ -s $first_failure ]]; then code=$(<"$first_failure"); fi
  rm -f "$first_failure"

  if ((ended)) || [[ $final == *" $code "* ]]; then exit "$code"; fi
  if ((code == preempted)); then
    if ((${SLURM_RESTART_COUNT:-0} < max_requeues)); then
      echo "slurm.py: requeueing" >&2
      scontrol requeue "$SLURM_JOB_ID"
    fi
    exit "$code"
  fi
  if ((restarts >= max_restarts)); then exit "$code"; fi
  echo "slurm.py: exit code $code; restart $((restarts + 1)) of $max_restarts" >&2
done
