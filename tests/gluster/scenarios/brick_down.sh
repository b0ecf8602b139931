# shellcheck shell=bash
whole_volume v 3
workload stays create 60
started
in_sync
start_watcher stays
start_writer

kill_brick 2
eventually says 1 'v-2: it is down' on_state status
# Every name is asked about, as after a gap.
says 0 '' on_state retry
set_option changelog.changelog off && sleep 2 && set_option changelog.changelog on
says 1 'v-2 has reached.*it is down' on_state checkpoint --wait 6
# Its disk goes too.
mount -t tmpfs tmpfs "$LAB/bricks/v-2"
eventually says 1 'paused: .*v-2' on_state status
umount "$LAB/bricks/v-2"
start_bricks
sleep 4
stop_writer
# A client's look mends the directories that the brick has missed.
find . >/dev/null 2>&1 || true
in_sync
stop_watcher
