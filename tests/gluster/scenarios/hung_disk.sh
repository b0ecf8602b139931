# shellcheck shell=bash
# The mirror's disk stops answering, and is not the worker's to kill.
volume v 1
# Without its `.failing` file, this is an ordinary FUSE file system.
odd_disk fsync
disk=$!
anew fsync/mirror
echo one >first
started
checkpoint

kill -STOP "$disk"
eventually says 1 'paused: the destination has not answered .probe. for [0-9]+ s' on_state status
kill -CONT "$disk"
eventually says 0 healthy on_state status

# The disk stops between two calls. Nothing, not even SIGKILL, ends a thread whose call FUSE has begun on.
is_stopped() { [ -z "$(grep -L '^State:.T' "/proc/$1"/task/*/status || true)" ]; }
for process in "$WORKER" "$disk"; do kill -STOP "$process" && eventually is_stopped "$process"; done
kill -CONT "$WORKER"
eventually says 1 'has not answered' on_state status
kill -TERM "$WORKER"
asked=$SECONDS code=0
# The kernel keeps what is left of a process until FUSE has let it close its files, even after SIGKILL.
has_exited() { ! grep -qs . "/proc/$WORKER"/task/*/cmdline; }
eventually has_exited
[ $((SECONDS - asked)) -le 30 ]
kill -CONT "$disk"
wait "$WORKER" || code=$?
[ $code = 1 ]
[ "$(logged 'as safe as a crash')" = 1 ]

# At the far end, `serve` must not outlive its worker, or it would keep the mirror locked.
over_ssh
STATE=$LAB/far-state MIRROR=$LAB/fsync/far TO=ssh://lab$LAB/fsync/far
started
checkpoint
serves() { pgrep -f "^$BRICKLOG serve"; }
no_serve() { ! serves; }
serves
kill -STOP "$disk"
eventually says 1 'has not answered' on_state status
kill_worker
eventually no_serve
kill -CONT "$disk"
echo two >second
started
checkpoint
[ "$(cat "$MIRROR/second")" = two ]
