# shellcheck shell=bash
whole_volume v 1
echo x >before
started
checkpoint
# As GlusterFS's upgrade script does it, but with the xattr without which the brick cannot start again.
index=$(echo "$LAB"/bricks/v-1/.glusterfs/changelogs/htime/HTIME.*)
cp -a "$index" "$LAB/index" && mv "$index" "$index.bak" && mv "$LAB/index" "$index"
echo x >after
in_sync
outlast_records
says 0 ' 0 gaps, 0 restarts' bricklog check "$LAB/bricks/v-1"

# It now writes to the copy.
kill_brick 1
start_bricks
eventually touch restarted
in_sync
outlast_records
