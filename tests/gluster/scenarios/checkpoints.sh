# shellcheck shell=bash
volume v 3
started
says 2 'another worker' sync_ --once

# Every brick is idle, and then all but one.
checkpoint
says 0 'idle.*idle.*idle' on_state status
for round in 1 2 3; do
  # The second write leaves no record.
  echo first >file && sleep 0.4 && echo "$round" >>file
  checkpoint
  cmp file "$MIRROR/file"
done
[ "$(on_state status | wc -L)" -le 100 ]
says 1 'next rollover is awaited|being applied' on_state checkpoint --at "$(($(date +%s) + 600))"

# A worker that does nothing is behind by what is on the bricks' disks.
kill -STOP "$WORKER"
workload backlog create 100
eventually says 1 'behind .* in [0-9.]+ KiB' on_state status
says 1 'not complete' on_state checkpoint
kill -CONT "$WORKER"
in_sync

kill_brick 2
eventually says 1 'silent: .*v-2' on_state status
says 1 'v-2 has reached .* has not rolled over' on_state checkpoint --wait 3
[ "$(on_state status | wc -L)" -le 100 ]
start_bricks
done_at=$(date +%s)
in_sync

kill_worker
says 1 'stopped.*not running' on_state status
says 1 '"running": false' on_state status --json
says 1 'not running' on_state checkpoint
says 0 'is complete' on_state checkpoint --at "$done_at"
