# shellcheck shell=bash
# Arguments: the number of bricks, and the options of `volume create`. The first brick is the one
# that would be read, were it not stale.
whole_volume v "$@"
[ "$2" != replica ] || set_option cluster.read-subvolume-index 0
workload stays create 30
mkdir -p doomed/deep moves idle && touch doomed/deep/file moves/file renamed deleted victim
echo old >changes && echo old >same-size
started
in_sync
start_watcher stays

written=$(io_bytes wchar)
head -c 30000000 /dev/urandom >"$LAB/once"
# Else it is copied again each time that it is caught in mid-write.
kill -STOP "$WORKER"
cp "$LAB/once" once.tmp && mv once.tmp once
kill -CONT "$WORKER"
in_sync
# Three logs, each read while open and after its rollover, make one copy.
(($(io_bytes wchar) - written < 45000000))

quietly gluster volume heal v disable
STALE_BRICK=1 && kill_brick $STALE_BRICK
start_writer
echo newer >changes && echo new >same-size && chmod 600 renamed && mv renamed other && rm -r deleted doomed
mv moves moved && mkdir -p new/deep && echo made >new/deep/file && ln new/deep/file link
echo over >over && mv over victim && setfattr -n user.a -v 1 moved
checkpoint
eventually says 1 'v-1: it is down' on_state status
stop_writer
in_sync
settled() { find "$MIRROR" -name .bricklog -prune -o ! -type d -printf '%P %i %s %m %T@\n' | sort | md5sum; }
before=$(settled)

# As a heal can leave a directory: with the times of 1970 on one brick, which no other blames.
setfattr -n trusted.glusterfs.mdata -v "$(printf '0x01%016x' 0 && printf '%016x' 1 0 1 0 1 0)" "$LAB/bricks/v-1/idle"

# The brick is back, and stale. A comparison of everything must not fall for it.
start_bricks
checkpoint
[ "$(logged comparing)" = 0 ]
says 0 ' 0 differences' on_state verify
stop_worker
OPTIONS=(--exclude nothing)
started
checkpoint
[ "$(settled)" = "$before" ]

quietly gluster volume heal v enable
heal
eventually test -e "$LAB/bricks/v-1/new/deep/file"
in_sync
[ "$(settled)" = "$before" ]
# With a brick gone, the two that are left would have nothing to settle its time by.
rmdir idle

# A replica's disk goes, and comes back.
mount -t tmpfs tmpfs "$LAB/bricks/v-2"
echo later >changes
eventually says 1 'silent: .*v-2: .*(empty|volume)' on_state status
checkpoint
umount -l "$LAB/bricks/v-2"
start_bricks
heal
eventually says 0 healthy on_state status
in_sync
stop_watcher
says 1 '^$' compgen -G "$MIRROR/.glusterfs*"
