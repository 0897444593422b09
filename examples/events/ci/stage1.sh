# Usage: sh stage1.sh FILE, where FILE is a JSON list of test failures.
set -eu
FILE=$1 trueup watch 'cat "$FILE"' --type test.failed --split json --once
trueup consume --config triage/consumer.yaml --once
