# shellcheck shell=bash
volume v 1
mkdir "$LAB/disk" && mount -t tmpfs -o size=30m tmpfs "$LAB/disk"
MIRROR=$LAB/disk/mirror
mkdir "$MIRROR" && head -c 20000000 /dev/urandom >"$MIRROR/stranger"
once --adopt
says 0 'kept no changelog +stranger' bricklog deleted "$MIRROR"

# What is kept unasked gives way.
OPTIONS=(--keep 1d)
started
head -c 20000000 /dev/urandom >first
in_sync
says 0 'given up' cat "$LAB/worker.log"
says 0 'gone no changelog +stranger' bricklog deleted "$MIRROR"

# What --keep holds does not.
cp first "$LAB/first" && rm first
in_sync
head -c 20000000 /dev/urandom >second
eventually says 1 'paused: .*--keep.1d.holds.2[0-9]{7}.bytes' on_state status
bricklog restore "$MIRROR" --deleted --into "$LAB/back" && cmp "$LAB/first" "$LAB/back/first"
stop_worker
OPTIONS=(--keep 1s)
start_worker && in_sync

# Overwritten bytes fill the disk too, before a checkpoint can let them begin to age.
stop_worker
OPTIONS=(--keep 1d)
start_worker && in_sync
head -c 20000000 /dev/urandom | dd of=second conv=notrunc bs=1M status=none
eventually says 1 'paused: .*--keep.1d.holds' on_state status
stop_worker
OPTIONS=(--keep 2s)
start_worker
eventually says 0 healthy on_state status
