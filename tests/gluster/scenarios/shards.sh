# shellcheck shell=bash
# Arguments: the number of bricks, and the options of `volume create`.
whole_volume v "$@"
set_option features.shard on features.shard-block-size 4MB
umount -l "$LAB/mnt/v" && mount -t glusterfs -o acl lab:/v "$LAB/mnt/v" && cd "$LAB/mnt/v" || exit
put() { head -c "$3" /dev/urandom | dd of="$1" oflag=seek_bytes seek="$2" conv=notrunc status=none; }
put image 0 100000000
truncate -s 1T thin && put thin 500000000000 10 && put thin 5 10
says 2 'use --volume v' bricklog sync --once --brick "$LAB/bricks/v-1" --to "$MIRROR" --state "$STATE"
started
checkpoint
[ "$(stat -c %s "$MIRROR/thin")" = $((1 << 40)) ]
(($(stat -c %b "$MIRROR/thin") < 1000))
cmp -i 499999990000 -n 20000 thin "$MIRROR/thin"
rm thin
sleep 3
in_sync

before=$(inode image) read=$(io_bytes rchar) written=$(io_bytes wchar)
put image 50000000 1000
checkpoint
cmp image "$MIRROR/image"
[ "$(inode image)" = "$before" ]
(($(io_bytes rchar) - read < 50000000))
(($(io_bytes wchar) - written < 10000000))

start_writer
put grows 0 3000000 && put grows 9000000 10 && put holes 20000000 1 && ln image link
truncate -s 5000000 image
in_sync_with() { checkpoint && cmp "$1" "$MIRROR/$1"; }
in_sync_with image
truncate -s 20000000 image
in_sync_with image
# The same size again, but the shards beyond the cut are gone.
put image 15000000 10
in_sync_with image
truncate -s 4194304 image && truncate -s 20000000 image
in_sync_with image

# A shard that is written while nothing is logged, and one that does not name its file.
set_option changelog.changelog off storage.gfid2path off
put image 17000000 10
sleep 2
set_option changelog.changelog on
in_sync_with image
sleep 5
put image 17000100 10
in_sync_with image
stop_writer
in_sync
[ ! -e "$MIRROR/.shard" ]
