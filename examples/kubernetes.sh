#!/bin/sh
# kubernetes.sh IMAGE CLAIM JOB.toml [FLAGS...]
# kubernetes.sh IMAGE CLAIM [FLAGS...] -- PROGRAM [ARGUMENTS...]
# Run it where the claim's volume, with the data on it, is mounted; the pods mount it at the same path.
# It shows the scheduler's output until the run ends, and then deletes the objects. The same command resumes.
# Ctrl-C leaves the run going.
set -e
image=$1 claim=$2
shift 2
objects=$(congru manifest --image "$image" --claim "$claim" "$@")
names=$(printf '%s\n' "$objects" | kubectl apply --filename - --output name)
job=$(printf '%s\n' "$names" | sed -n 's|^job.batch/\(.*-scheduler\)$|\1|p')

shown=
while :; do
  state=$(kubectl get job "$job" --output 'jsonpath={.status.conditions[?(@.status=="True")].type}')
  # After an eviction, the scheduler goes on in a new pod.
  for pod in $(kubectl get pods --selector "job-name=$job" --field-selector status.phase!=Pending \
    --sort-by .metadata.creationTimestamp --output name); do
    case "$shown " in *" $pod "*) continue ;; esac
    kubectl logs --follow "$pod" || true
    shown="$shown $pod"
  done
  case $state in *Complete* | *Failed*) break ;; esac
  sleep 1
done

printf '%s\n' "$objects" | kubectl delete --filename - >/dev/null
case $state in *Failed*) exit 1 ;; esac
