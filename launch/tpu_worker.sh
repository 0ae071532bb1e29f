#!/bin/bash
# What tpu.py runs on every worker. gcloud repeats a command when its connection drops, so each
# action is safe to repeat, and the job is detached from the connection.
set -euo pipefail

mkdir -p ~/uqa-job
cd ~/uqa-job

# The job holds the lock for as long as it lives.
running() { ! flock --shared --nonblock lock true; }

# install ARCHIVE SETUP
install() {
  if running; then
    echo "a command is running from this installation: stop it first" >&2
    exit 2
  fi
  rm -rf ~/unifiedqa
  mkdir ~/unifiedqa
  cd ~/unifiedqa
  tar -xzf ~/"$1"
  # The images come with an older Python than ours, and uv fetches a newer one.
  [[ -x ~/uqa-tools/bin/uv ]] || python3 -m pip install --quiet --target ~/uqa-tools uv
  PATH=~/uqa-tools/bin:$PATH
  # seqio needs editdistance, which has no wheel for this Python.
  command -v c++ >/dev/null || { sudo apt-get update && sudo apt-get install --yes g++; }
  uv venv --quiet --allow-existing --python 3.14 ~/uqa-venv
  source ~/uqa-venv/bin/activate
  uv pip install --quiet --compile-bytecode --constraint requirements.lock --editable '.[tpu]'
  bash -e -c "$2"
}

# start ID COMMAND...
start() {
  running && return
  exec 9>lock
  flock 9
  rm -f exit stopped pid
  echo "$1" >id
  source ~/uqa-venv/bin/activate
  setsid --fork bash -c '
    trap : TERM
    echo $$ >pid
    (cd ~/unifiedqa && PYTHONUNBUFFERED=1 exec "$@")
    echo "$? $(date +%s%N)" >exit' job "${@:2}" >>log 2>&1 </dev/null
}

status() {
  if running; then
    echo "uqa-worker running $(<id)"
  elif [[ -e stopped ]]; then
    echo "uqa-worker stopped"
  elif [[ -s exit ]]; then
    echo "uqa-worker exited $(<exit)"
  else
    echo "uqa-worker idle"
  fi
}

# end SECONDS: how long the job has to save and exit.
end() {
  running || return 0
  kill -TERM -- "-$(<pid)" || true
  flock --timeout "$1" lock true || kill -KILL -- "-$(<pid)" || true
  flock --timeout 60 lock true
}

stop() {
  touch stopped
  end 300
}

abort() {
  tail --lines=10 log || true
  end 10
}

logs() { tail --lines=100 --follow=name --retry log; }

# On one line, as tpu.py may replace this file while it runs.
"$@"; exit
