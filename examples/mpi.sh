#!/bin/sh
# mpi.sh HOSTFILE JOB.toml [FLAGS...]
# Congru runs the mpirun in your PATH, Open MPI's or MPICH's, to start an agent on each host.
hostfile=$1
shift
exec congru train --launcher mpi --hostfile "$hostfile" "$@"
