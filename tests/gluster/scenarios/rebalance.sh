# shellcheck shell=bash
# With bricks alone: hard links and renamed files, then add-brick, rebalance and remove-brick.
volume v 2
workload . fops 20
head -c 20000000 /dev/urandom >large
started
in_sync
files() { find "$MIRROR" -name .bricklog -prune -o ! -type d -printf '%P %i %C@\n' | sort | md5sum; }
before=$(files)

quietly gluster volume add-brick v "lab:$LAB/bricks/v-3" force
eventually says 1 'paused: .*3 bricks' on_state status
stop_worker
SOURCE+=(--brick "$LAB/bricks/v-3")
# A migration can move a directory's mtime with no record, which only a rescan finds.
OPTIONS=(--rescan 2s)
start_worker
quietly gluster volume rebalance v start force
migrated v
checkpoint && eventually equal
quietly gluster --mode=script volume remove-brick v "lab:$LAB/bricks/v-1" start
migrated v
checkpoint && eventually equal
[ "$(files)" = "$before" ]

# A brick that has left holds nothing, which must not be taken for a deletion.
finish_removal v gluster --mode=script volume remove-brick v "lab:$LAB/bricks/v-1"
stop_worker
SOURCE=(--brick "$LAB/bricks/v-1" --brick "$LAB/bricks/v-2")
says 2 'no longer part of the volume' sync_ --once
mount -t tmpfs tmpfs /var/lib/glusterd/vols
SOURCE=(--brick "$LAB/bricks/v-1")
says 2 'not the whole volume' sync_ --once
umount /var/lib/glusterd/vols
SOURCE=(--brick "$LAB/bricks/v-2" --brick "$LAB/bricks/v-3")
once
equal
[ "$(files)" = "$before" ]
