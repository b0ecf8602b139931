# shellcheck shell=bash
whole_volume v 3
workload stays create 60
mkdir -p hidden/{1..30}
started
in_sync
start_watcher stays
workload colliding random 200 1
FRESH_NAMES=true
start_writer

kill_brick 2
eventually says 1 'v-2: it is down.*falling behind' on_state status
# As a rename that fails halfway leaves the directory that it would have replaced: on one brick only.
rmdir "$LAB"/bricks/v-{1,3}/hidden/*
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
checkpoint
quietly stat "$MIRROR"/hidden/{1..30}

# A client lists a directory only from the brick that its name hashes to. A look by name mends it.
mkdir "$LAB/mnt/thorough"
mount -t glusterfs -o acl,xlator-option=v-dht.lookup-optimize=off lab:/v "$LAB/mnt/thorough"
cd "$LAB/mnt/thorough" || exit
(($(find hidden -mindepth 1 | wc -l) < 30))
find "$LAB"/bricks/v-? -mindepth 1 -name .glusterfs -prune -o -type d -printf '%P\n' | sort -u | quietly xargs stat
workload colliding random 200 2
in_sync
stop_watcher
