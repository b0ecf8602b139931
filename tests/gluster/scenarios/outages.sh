# shellcheck shell=bash
volume v 1
mkdir "$LAB/disk" && mount -t tmpfs -o size=40m tmpfs "$LAB/disk"
MIRROR=$LAB/disk/mirror
head -c 15000000 /dev/urandom >bulky
started
fill() { ! cat /dev/zero >"$LAB/disk/filler" 2>/dev/null; }

fill
workload a create 100
eventually says 1 'paused: .*No space left' on_state status
says 1 'paused' on_state checkpoint --wait 3
says 0 '0 items parked' on_state failures
# A removal goes through, and makes room.
rm bulky
in_sync
stop_worker
rm "$LAB/disk/filler"

# With the state on the same disk.
mv "$STATE" "$LAB/disk/" && STATE=$LAB/disk/state
started
fill
workload b create 100
eventually says 1 'paused: .*No space left' on_state status
rm "$LAB/disk/filler"
in_sync
stop_worker
fill
workload c create 100
says 1 'No space left' sync_ --once
rm "$LAB/disk/filler"
started

mv "$MIRROR" "$LAB/disk/away" && mkdir "$MIRROR"
touch meanwhile
eventually says 1 'paused: .*mirror' on_state status
rmdir "$MIRROR" && mv "$LAB/disk/away" "$MIRROR"
in_sync

# A brick that is suddenly empty deletes nothing.
before=$(fingerprint)
mount -t tmpfs tmpfs "$LAB/bricks/v-1"
eventually says 1 'paused: .*v-1' on_state status
[ "$(fingerprint)" = "$before" ]
umount -l "$LAB/bricks/v-1"
touch afterwards
in_sync
