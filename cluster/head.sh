#!/usr/bin/env bash
# Start MLflow and Ray on the head: head.sh STORAGE [options for `ray start`]
# Searches and MLflow's artifacts go below STORAGE, a folder or a URI.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
storage=${1%/}
shift

# Submitted jobs inherit these from Ray.
export TUNEKIT_STORAGE=$storage/searches MLFLOW_TRACKING_URI=http://127.0.0.1:$mlflow_port
# Ray would give the driver one thread, with which it extracts features. Trials set their own.
OMP_NUM_THREADS=$(python -c 'import loky; print(loky.cpu_count())')
export OMP_NUM_THREADS
# `ray job stop` would kill a search after 3 seconds, before MLflow and storage have its end.
export RAY_JOB_STOP_WAIT_TIME_S=60

if ! (: <"/dev/tcp/127.0.0.1/$mlflow_port") 2>/dev/null; then
  MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false nohup mlflow server \
    --host "${TUNEKIT_MLFLOW_HOST:-127.0.0.1}" --port "$mlflow_port" --workers 1 \
    --backend-store-uri "sqlite:///$HOME/mlflow.db" --artifacts-destination "$storage/mlflow" \
    >>~/mlflow.log 2>&1 </dev/null &
fi

exec ray start --head --port "$ray_port" --dashboard-host 127.0.0.1 \
  --autoscaling-config ~/ray_bootstrap_config.yaml "$@"
