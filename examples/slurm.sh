#!/bin/sh
#SBATCH --nodes=3
#SBATCH --exclusive
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --signal=B:TERM@120
# sbatch [--gpus-per-node=N] slurm.sh JOB.toml [FLAGS...]
# If a node fails, the job goes on without it, unless it is the first, where this script runs.
# Two minutes before its time is up, the job saves and exits. Submitted again, or requeued, it resumes.
exec congru train --launcher slurm "$@"
