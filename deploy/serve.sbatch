#!/usr/bin/env bash
# Serves one model over several nodes: tensor parallel within each node, and one pipeline stage per node.
# Usage: sbatch deploy/serve.sbatch MODEL [FLAG ...], with ALOFT_API_KEY set and MODEL on storage that all nodes read.
#SBATCH --job-name=aloft
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --time=08:00:00
set -euo pipefail
: "${ALOFT_API_KEY:?the port is open to the whole cluster, so set a key}"

echo "Rank 0 will listen on $(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)"
# Every task must see all of its node's GPUs. With MPICH, use --mpi=pmi2.
exec srun --mpi=pmix --kill-on-bad-exit --cpu-bind=none --gpu-bind=none \
  aloft serve --host 0.0.0.0 --device cuda --gpus-per-node "$SLURM_NTASKS_PER_NODE" --pp-size "$SLURM_JOB_NUM_NODES" "$@"
