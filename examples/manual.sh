#!/bin/sh
# manual.sh RUN_FOLDER JOB.toml [FLAGS...]
# Two agents on this machine stand in for two hosts. On real ones, run each `congru join` line there.
run=$(realpath -m -- "$1")
shift
hostfile=$(mktemp)
printf 'one\ntwo\n' >"$hostfile"
congru join "$run" --name one &
one=$!
congru join "$run" --name two &
two=$!
# They end with the run, but would wait for one that never began.
trap 'kill "$one" "$two" 2>/dev/null; rm "$hostfile"; wait' EXIT
congru train --launcher manual --hostfile "$hostfile" --set cluster.listen=127.0.0.1 --out "$run" "$@"
