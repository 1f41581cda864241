#!/bin/bash
# One node and no service. With streamica's environment active:
#
#   sbatch deploy/slurm/separate.sbatch INPUT... OUTPUT [OPTIONS]
#
# A job that is pre-empted or runs out of time carries on when it is started again.

#SBATCH --job-name=streamica
#SBATCH --nodes=1
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

exec streamica separate "$@" --workers "$SLURM_CPUS_PER_TASK"
