# shellcheck shell=bash
# Each brick stamps a write with its own clock, and an arbiter's disk gets no write at all.
# Arguments: the options of `gluster-lab cluster`.
cluster v 1 "$@"
set_option features.ctime off
mkdir folder
for name in folder/{1..20}; do head -c 1M /dev/urandom >"$name" && sleep 0.05 && echo more >>"$name"; done
sleep 3
started
checkpoint
diff -r folder "$MIRROR/folder"
mount_pid=$(pgrep -f 'read-only.*/run/bricklog')
(($(WORKER=$mount_pid io_bytes wchar) < 1 << 20))
