#!/bin/sh
# kubernetes.sh IMAGE CLAIM JOB.toml [FLAGS...]
# Run it where the claim's volume, with the data on it, is mounted; the pods mount it at the same path.
set -e
image=$1 claim=$2
shift 2
congru manifest --image "$image" --claim "$claim" --name congru "$@" >congru.yaml
kubectl apply --filename congru.yaml
kubectl logs --follow --pod-running-timeout 1h job/congru-scheduler
