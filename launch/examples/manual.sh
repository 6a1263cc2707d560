#!/bin/sh
# manual.sh RUN_FOLDER JOB.toml [FLAGS...]
# Two agents on this machine stand in for two hosts. On real ones, run each `congru join` line there.
set -e
run=$(realpath -m -- "$1")
shift
hostfile=$(mktemp)
trap 'rm "$hostfile"' EXIT
for host in one two; do
  echo "$host" >>"$hostfile"
  congru join "$run" --name "$host" --wait 60 &
done
congru train --launcher manual --hostfile "$hostfile" --set cluster.listen=127.0.0.1 --out "$run" "$@"
wait
