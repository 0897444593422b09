# One pass, as for cron. To run for ever, start each command without --once.
set -u
status=0
trueup watch "find inbox -type f" --type doc.received --split paths --once || status=1
for consumer in classifier extractors/*; do
  trueup consume --config "$consumer/consumer.yaml" --once || status=1
done
trueup consume --config digest/consumer.yaml --once "$@" || status=1
exit $status
