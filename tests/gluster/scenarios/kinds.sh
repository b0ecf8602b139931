# shellcheck shell=bash
# Arguments: the number of bricks, and the options of `volume create`.
whole_volume v "$@"
workload old fops 5
head -c 9000001 /dev/urandom >large
truncate -s 200M sparse && printf x | dd of=sparse bs=1 seek=100000000 conv=notrunc status=none
mkdir folder && mkfifo folder/fifo && mknod folder/device c 1 3 && touch empty $'a\xf2b'
setfattr -n user.a -v 1 folder large && setfacl -m u:7:r large && setfacl -d -m g:8:rx folder
start_writer
started
eventually pgrep -f 'read-only.*/run/bricklog'
says 1 '^$' grep bricklog /proc/mounts
kill_worker
eventually no_mount_process
started

# Content that changes behind the same size and mtime must not come from a cache.
for text in one two six; do
  echo $text >same && touch -d 2001-01-01 same
  eventually says 0 $text cat "$MIRROR/same"
done
stop_writer
in_sync
(($(stat -c %b "$MIRROR/sparse") < 1000))
says 1 '^$' compgen -G "$MIRROR/.glusterfs*"
says 0 ' 0 differences' on_state verify
stop_worker
no_mount_process
[ "$(logged 'parked|paused|comparing')" = 0 ]
