# shellcheck shell=bash
# The four workloads, while the worker is killed again and again, from its first sync on.
volume v "$1"
workload before create 500
start_worker
(
  workload create create 1500
  workload fops fops 60
  workload churn churn 400
  workload random random 2500 "$RANDOM"
) &
writer=$!
while kill -0 $writer 2>/dev/null; do
  sleep "$((RANDOM % 2)).$((RANDOM % 100))"
  kill_worker
  start_worker
done
wait $writer
in_sync
says 0 '0 items parked' on_state failures
says 0 '0 differences' on_state verify
stop_worker

# And as a backlog, in which the source is far ahead of the log.
workload random random 1500 "$RANDOM"
for delay in 0.02 0.04 0.06 0.08 0.1; do
  start_worker && sleep $delay && kill_worker
done
once
equal
