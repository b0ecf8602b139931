# shellcheck shell=bash
# The worker is killed again and again while names come and go. The logs tell of every removal, so none may
# be reported as one that no changelog accounts for. Arguments: directory or gluster.
whole_volume v 2
[ "$1" = directory ] || secondary gluster 1
started && outlast_records
# Only a clean stop ends a secondary's wish to redo the first sync after a crash.
stop_worker && started
end=$((SECONDS + 40))
for ((round = 0; SECONDS < end; round++)); do
  workload busy random 100 "$round"
  kill_worker && start_worker
  sleep "0.$((RANDOM % 9))"
done
in_sync && stop_worker
says 0 '^0$' logged 'no changelog accounts'
