#!/usr/bin/env bash
# Join the head at $RAY_HEAD_IP, which Ray's launcher sets: worker.sh [options for `ray start`]
set -euo pipefail
source "$(dirname "$0")/environment.sh"

# For trainers that log to MLflow themselves.
if [ -n "${TUNEKIT_MLFLOW_HOST:-}" ]; then
  export MLFLOW_TRACKING_URI=http://$TUNEKIT_MLFLOW_HOST:$mlflow_port
fi

exec ray start --address "$RAY_HEAD_IP:$ray_port" "$@"
