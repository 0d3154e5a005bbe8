# What every node's scripts have in common.
export PATH="$HOME/tunekit-env/bin:$PATH"
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://
export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=
unset PYTHONWARNINGS  # Ray's launcher hides them all, and the trials' logs would lack them.
ray_port=${TUNEKIT_RAY_PORT:-6379}
mlflow_port=${TUNEKIT_MLFLOW_PORT:-5000}
ulimit -n "$(ulimit -Hn)"
