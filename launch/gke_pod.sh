# Runs the command of one pod. gke.py sets its variables. A JobSet restarts at once and counts
# every crash, so the pause comes before the pod exits, and the exit code says whether to count.

# wait_for COMMAND...: passes SIGTERM on, and sets `code`.
wait_for() {
  "$@" &
  local child=$!
  trap 'ended=1; kill -TERM "$child"' TERM
  # A signal cuts `wait` short.
  while kill -0 "$child" 2>/dev/null; do wait "$child"; done
  wait "$child"
  code=$?
}

ended=0
wait_for "$@"
if ((ended || code == preempted)) || [[ $final == *" $code "* ]]; then exit "$code"; fi

outcome=$code pause=$first_pause
if ((SECONDS >= forget_seconds && max_restarts > 0)); then
  outcome=$not_counted
else
  for ((restart = 0; restart < JOBSET_RESTARTS && pause < longest_pause; restart++)); do
    pause=$((2 * pause))
  done
fi
if ((max_restarts > 0)); then
  if ((pause > longest_pause)); then pause=$longest_pause; fi
  echo "gke.py: exit code $code; pausing for $pause s" >&2
  wait_for sleep "$pause"
fi
exit "$outcome"
