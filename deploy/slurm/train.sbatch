#!/usr/bin/env bash
# Usage: sbatch train.sbatch RUN_DIR TORCHRUN_ARGUMENT...
# Runs torchrun on every node, and a coordinator for RUN_DIR on the first.
#SBATCH --job-name=train
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --time=24:00:00
# Slurm sends USR1 before the time limit; allow enough time for a step and a save. With B:, only
# this shell gets the signal, which would kill torchrun.
#SBATCH --signal=B:USR1@300
set -euo pipefail

if (($# < 2)); then
  echo "usage: sbatch train.sbatch RUN_DIR TORCHRUN_ARGUMENT..." >&2
  exit 2
fi
mkdir -p -- "$1"
run_dir=$(realpath -- "$1")
shift

# Slurm runs this script on the first node.
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export SHARDKEEP_ADDRESS=$first_node:7420
export SHARDKEEP_JOB=${SHARDKEEP_JOB:-$SLURM_JOB_NAME}
# By default, torchrun kills the ranks 30 s after SIGTERM. Their last save needs longer, so the
# cluster's KillWait or GraceTime must be longer too.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=${TORCH_ELASTIC_SHUTDOWN_TIMEOUT:-300}

# The program passes this folder to Checkpointer as `local`. Nothing here removes the copies in it,
# because torchrun's next restart needs them.
export LOCAL_CHECKPOINTS=${LOCAL_CHECKPOINTS:-/dev/shm}

scratch=$(mktemp -d)
supervisor=
clean_up() {
  if [[ -n $supervisor ]]; then
    kill -USR2 "$supervisor" 2>/dev/null || true
    wait "$supervisor" || true
  fi
  rm -rf -- "$scratch" "$run_dir/.token-$SLURM_JOB_ID"
}
trap clean_up EXIT

# The token file is on the shared file system, where every node can read it but no other user can. A
# folder's default ACL overrides the umask, so the file takes its mode from mktemp.
export SHARDKEEP_TOKEN_FILE=$run_dir/.token-$SLURM_JOB_ID
draft=$(mktemp -- "$SHARDKEEP_TOKEN_FILE.XXXXXX")
od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$draft"
mv -fT -- "$draft" "$SHARDKEEP_TOKEN_FILE"

# Returns a child's exit status. A plain `wait` would also return for each trapped signal.
await() {
  while kill -0 "$1" 2>/dev/null; do wait "$1" || true; done
  wait "$1"
}

# Slurm may send SIGTERM to every process of the job, and that is when the ranks need the
# coordinator for their last save. So the coordinator is restarted until this shell gets SIGUSR2.
supervise() {
  local coordinator stopping=
  trap : TERM
  trap 'stopping=yes; jobs -p | xargs -r kill 2>/dev/null || true' USR2
  until [[ -n $stopping ]]; do
    shardkeepd --listen 0.0.0.0:7420 --http 0.0.0.0:7421 --root "$run_dir" \
      --catalog "$scratch/catalog" --drain-seconds 10 --log-format text &
    coordinator=$!
    [[ -z $stopping ]] || kill "$coordinator"
    await "$coordinator" || sleep 1 || true
  done
}
supervise &
supervisor=$!

if ! curl -fs --noproxy '*' --retry 10 --retry-delay 1 --retry-connrefused -o /dev/null \
  127.0.0.1:7421/readyz; then
  echo "train.sbatch: shardkeepd did not start" >&2
  exit 1
fi

trap 'shardkeep request-save "$SHARDKEEP_JOB" || true' USR1
trap : TERM

# In the background, because bash runs no trap during a command in the foreground.
# shellcheck disable=SC2016  # Each node expands its own SLURM_NODEID.
srun --kill-on-bad-exit bash -c 'exec torchrun --node-rank="$SLURM_NODEID" "$@"' bash \
  --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node="${RANKS_PER_NODE:-gpu}" \
  --master-addr="$first_node" "$@" &
await $!
