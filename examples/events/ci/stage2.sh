# It needs only the events.jsonl of stage 1, and no key.
set -eu
trueup consume --config report/consumer.yaml --once
trueup status
