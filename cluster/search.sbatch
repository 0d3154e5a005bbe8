#!/usr/bin/env bash
# One search over a SLURM allocation. The arguments are those of `tunekit search`:
#   sbatch --nodes 4 cluster/search.sbatch spec.yaml --data PHOTOS search.time=20h
# Submit it with tunekit's environment active. See docs/slurm.md.
#SBATCH --job-name=tunekit
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gres=gpu:1
#SBATCH --mem=32G
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
max_requeues=20

fail() { echo "error: $1" >&2; exit "$2"; }

command -v tunekit >/dev/null || fail "activate tunekit's environment before you run sbatch" 2
for argument in "$@"; do
  if [ "$argument" = --fresh ]; then
    fail "--fresh would start the search anew after each requeue; give another --out" 2
  fi
done

# Other jobs may share these nodes, so this Ray has a token, ports and a folder of its own.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
RAY_ADDRESS=$(python -c '
import socket, ray.util
with socket.create_server(("", 0)) as free:
    print(f"{ray.util.get_node_ip_address()}:{free.getsockname()[1]}")')
RAY_TMPDIR=$(mktemp --dry-run /tmp/tunekit-XXXXXXXX)
export RAY_AUTH_TOKEN RAY_ADDRESS RAY_TMPDIR
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://

# This runs once on each node. Ray lives in a job step, so SLURM ends it and nothing else.
start_node() {
  local role=(--address "$RAY_ADDRESS")
  if [ "$SLURMD_NODENAME" = "$1" ]; then role=(--head --port "${RAY_ADDRESS##*:}"); fi
  ulimit -n "$(ulimit -Hn)"
  mkdir -m 700 "$RAY_TMPDIR" && python -u -m tunekit.engine.ray.node start --block "${role[@]}" \
    --num-cpus "$SLURM_CPUS_ON_NODE" --num-gpus "${SLURM_GPUS_ON_NODE:-0}" \
    --object-store-memory 200000000 --min-worker-port 0 --max-worker-port 0
  echo "Ray has ended on $SLURMD_NODENAME."
}
on_each_node=(srun --ntasks "$SLURM_JOB_NUM_NODES" --ntasks-per-node 1 --whole --overlap)
on_each_node+=(--cpu-bind none --export ALL)
ray_output=$(mktemp)
trap 'rm -f "$ray_output"' EXIT
"${on_each_node[@]}" bash -c "$(declare -f start_node); start_node \"\$0\"" "$SLURMD_NODENAME" \
  >"$ray_output" 2>&1 &
ray_step=$!

wait_for_ray() {
  while [ "$(grep -c 'Ray runtime started' "$ray_output")" -lt "$SLURM_JOB_NUM_NODES" ]; do
    if grep -q 'Ray has ended' "$ray_output" || ! kill -0 "$ray_step" 2>/dev/null; then
      cat "$ray_output" >&2
      fail "Ray did not start on all nodes. Each has its logs in $RAY_TMPDIR" 1
    fi
    sleep 0.5
  done
}

# SLURM sends USR1 ahead of the time limit, and TERM on scancel or preemption.
child='' signal=''
stop() { signal=${signal:-$1}; kill "$child" 2>/dev/null || true; }
trap 'stop USR1' USR1
trap 'stop TERM' TERM
run() {
  "$@" &
  child=$!
  if [ -n "$signal" ]; then stop "$signal"; fi
  # A signal makes `wait` return while the command is still stopping.
  while kill -0 "$child" 2>/dev/null; do wait "$child" || true; done
  wait "$child"
}

status=0
run wait_for_ray && run tunekit search "$@" || status=$?

kill "$ray_step" 2>/dev/null || true
wait "$ray_step" || true
if [ "$status" != 1 ]; then # After a failure, Ray's logs may be needed.
  "${on_each_node[@]}" --quiet rm -rf "$RAY_TMPDIR" 2>/dev/null || true
fi

if [ "$status" = 143 ] && [ "$signal" = USR1 ]; then
  if [ "${SLURM_RESTART_COUNT:-0}" -ge "$max_requeues" ]; then
    fail "the job has been requeued $max_requeues times; the same sbatch command goes on" "$status"
  fi
  echo "The time limit is near, so the job goes back into the queue."
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
