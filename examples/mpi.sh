#!/bin/sh
# mpi.sh HOSTFILE JOB.toml [FLAGS...]
# Rank 0 becomes the scheduler, and every rank an agent.
hostfile=$1
shift
exec mpirun --hostfile "$hostfile" --map-by ppr:1:node "$(command -v congru)" train --launcher mpi "$@"
