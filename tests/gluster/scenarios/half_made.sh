# shellcheck shell=bash
# A crash has left a directory on the secondary that the state does not know and that needs healing.
whole_volume v 1
secondary gluster 2
started
touch recent
checkpoint
checkpoint
kill_worker
# The last minute's work will be done again, so its changelogs must stay.
says 0 'worker .* holds [1-9]' bricklog prune "$LAB/bricks/v-1" --before now --state "$STATE"
cp -a "$STATE" "$LAB/before"
workload first create 5
once
rm -r "$STATE" && mv "$LAB/before" "$STATE"
setfattr -x trusted.glusterfs.dht "$LAB/bricks/copy-1/first"
mv first second
start_worker
in_sync
says 0 '0 items parked' on_state failures
