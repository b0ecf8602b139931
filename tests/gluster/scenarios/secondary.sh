# shellcheck shell=bash
# $1 is the secondary's features.shard.
whole_volume v 2
secondary gluster 2
quietly gluster volume set copy features.shard "$1" features.shard-block-size 4MB
workload old fops 5
head -c 9000001 /dev/urandom >large
mkdir folder && mkfifo folder/fifo && mknod folder/device c 1 3 && touch empty $'a\xf2b' .bricklog folder/plain
setfattr -n user.a -v 1 folder large && setfacl -m u:7:r large && setfacl -d -m g:8:rx folder && chmod 4755 empty
says 2 'is the volume itself' bricklog sync --once --volume v --to gluster://lab/v --state "$STATE"
says 2 'nope cannot be mounted' bricklog sync --once --volume v --to gluster://lab/nope --state "$STATE"
says 0 'would change' sync_ --dry-run

start_writer
for _ in 1 2 3 4 5 6; do
  start_worker
  sleep "1.$((RANDOM % 10))"
  kill_worker
done
eventually no_mount_process
start_worker
stop_writer
in_sync

# With a brick down, its files look deleted. It also comes back without its latest names.
start_writer
workload lost create 20
checkpoint
VOLUME=copy kill_brick 1
eventually says 1 'paused: .*copy-1 is down' on_state status
find "$LAB/bricks/copy-1/lost" -type f -exec sh -c 'find "$0" -samefile "$1" -delete' "$LAB/bricks/copy-1" {} \;
quietly gluster volume start copy force
checkpoint

# On a sharded volume, any client's rename over a file can deadlock with that file's migration.
if [ "$1" = on ]; then
  stop_writer
  checkpoint
  FRESH_NAMES=true
  start_writer
fi
quietly gluster volume add-brick copy "lab:$LAB/bricks/copy-3" force
quietly gluster volume rebalance copy start force
migrated copy
echo more >>large
stop_writer
in_sync
says 0 ' 0 differences' on_state verify
says 0 '0 items parked' on_state failures
