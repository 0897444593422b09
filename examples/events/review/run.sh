# Usage: sh run.sh "the task". To run for ever, start each consumer without --once.
set -eu
thread=$(python -c 'import json, sys; print(json.dumps({"task": sys.argv[1]}))' "$1" |
  trueup dispatch --type task.implement)
trap 'trueup events --thread "$thread" --format text' EXIT
# It ends with an approval, or when a step fails or the thread reaches its limits.
until trueup events --thread "$thread" --type task.approved | grep -q .; do
  for consumer in implementer reviewer announcer; do
    trueup consume --config $consumer.yaml --once
  done
done
