#!/bin/sh
# ssh.sh HOSTFILE JOB.toml [FLAGS...]
# Needs `ssh HOST true` to work without a question, and congru and the run folder at one path on every host.
hostfile=$1
shift
exec congru train --launcher ssh --hostfile "$hostfile" "$@"
