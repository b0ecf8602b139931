# shellcheck shell=bash
whole_volume v 2 && secondary gluster 2
head -c 30000000 /dev/urandom >bulk
for name in edited saved sly theirs; do echo before >$name; done
workload tree fops 10
started && outlast_records && equal

# The option alone pauses the worker.
quietly gluster volume set copy features.read-only off
eventually says 1 'paused: .*bricklog.promote' on_state status
says 0 'changelog.changelog on' bricklog promote "$TO"
quietly gluster volume set copy changelog.changelog on changelog.rollover-time 2

echo unsent >>edited && echo unsent >new && echo unsent >saved.tmp && mv saved.tmp saved
touch -r sly "$LAB/time" && echo unsent 1<>sly && touch -r "$LAB/time" sly
echo later >"$MIRROR/theirs" && mv "$MIRROR/tree" "$MIRROR/moved"
eventually says 1 'paused: .*promoted' on_state status
stop_worker
says 2 'never been a mirror' sync_ --failback --once

SOURCE=(--volume lab:copy) TO=gluster://lab/v STATE=$LAB/back VOLUME=copy OPTIONS=(--failback --metrics 9100)
start_worker && sleep 2 && kill_worker
start_worker
in_sync
[ "$(metric bytes_total)" -lt 1000000 ]
says 0 'no changelog accounts for' on_state status
bricklog restore "$TO" --deleted --into "$LAB/unsent"
[ "$(cd "$LAB/unsent" && grep -l unsent -- * | xargs)" = 'edited new saved sly' ]
[ ! -e "$LAB/unsent/theirs" ]
says 0 ' 0 differences' on_state verify

bricklog promote "$TO" && stop_worker
says 2 'promoted' sync_ --once
echo again >"$LAB/mnt/v/again"
SOURCE=(--volume lab:v) TO=gluster://lab/copy STATE=$LAB/state VOLUME=v
start_worker
eventually says 0 '"promoted": false' bricklog status --to "$TO" --json
in_sync
[ "$(metric bytes_total)" -lt 1000000 ]

# The worker of the first failback has been forgotten, and starts after the next disaster.
bricklog promote "$TO" && stop_worker
SOURCE=(--volume lab:copy) TO=gluster://lab/v STATE=$LAB/back VOLUME=copy
says 2 'from an earlier failback' sync_ --once
says 0 '"promoted": true' bricklog status --to "$TO" --json
