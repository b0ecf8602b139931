# shellcheck shell=bash
# A brick loses power, and with it new files that were already mirrored, and their records.
# With `both`, the worker dies in the same cut.
disk=$LAB/bricks/v-1
loop_disk "$disk" 400M mkfs.xfs
ROLLOVER=10 whole_volume v 1
# So that no flush of the changelog falls between the writes and the cut.
set_option changelog.fsync-interval 600
echo old >old && sync -f "$disk"
started
# This ends just after a rollover, when the new changelog is not yet on the disk.
checkpoint
mkdir new && for name in new/{1..5}; do echo "$name" >"$name"; done
eventually test -s "$MIRROR/new/5"
[ "$1" != both ] || kill_worker
xfs_io -x -c shutdown "$disk"
kill_brick 1
eventually umount "$disk"
mount -o loop "$disk.img" "$disk"
[ ! -e "$disk/new" ]
start_bricks
[ "$1" != both ] || start_worker
in_sync
[ "$(logged 'newer ctimes')" = 0 ]
