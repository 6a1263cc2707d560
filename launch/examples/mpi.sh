#!/bin/sh
# mpi.sh HOSTFILE JOB.toml [FLAGS...]
# Rank 0 becomes the scheduler, and every rank an agent. After SIGTERM, mpirun leaves them a minute to save.
hostfile=$1
shift
exec mpirun --hostfile "$hostfile" --map-by ppr:1:node --mca odls_base_sigkill_timeout 60 \
  "$(command -v congru)" train --launcher mpi "$@"
