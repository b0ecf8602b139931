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
