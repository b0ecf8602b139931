# shellcheck shell=bash
gluster-lab peers 3
over_ssh
# spread NAME [create options]: one brick on each host.
spread() {
  quietly gluster --mode=script volume create "$@" {lab,peer2,peer3}":$LAB/bricks/$1" force
  quietly gluster volume set "$1" changelog.changelog on changelog.rollover-time 2 network.ping-timeout 3
  quietly gluster volume start "$1"
  mkdir "$LAB/mnt/$1" && mount -t glusterfs -o acl "lab:/$1" "$LAB/mnt/$1"
  cd "$LAB/mnt/$1" || exit
  VOLUME=$1 SOURCE=(--volume "$1") MIRROR=$LAB/mirror-$1 STATE=$LAB/state-$1
  workload stays fops 5
  head -c 9000000 /dev/urandom | tee large{1,2,3} >large4
  truncate -s 50M sparse{1,2,3} && echo end | tee -a sparse{1,2,3} >/dev/null
  started
  in_sync
}
sed -i "s|^|restrict,command=\"$BRICKLOG serve --read-only\" |" ~/.ssh/authorized_keys
spread distributed
distributed_worker=$WORKER
TO=ssh://peer2$LAB/nowhere STATE=$LAB/unused says 2 'not allowed' sync_ --once
spread replicated replica 3
start_watcher stays
before=$(fingerprint "$LAB/mirror-distributed/stays")

FRESH_NAMES=true
start_writer
ip link set to-peer3 down
STALE_BRICK=3
eventually says 1 'silent: peer3:.*out of reach' on_state status
checkpoint
says 1 'other replicas cover what is silent.*up to date as of' on_state status
STATE=$LAB/state-distributed eventually says 1 'paused: .*peer3' on_state status
STATE=$LAB/state-distributed says 1 'not complete' on_state checkpoint
[ "$(fingerprint "$LAB/mirror-distributed/stays")" = "$before" ]
ip link set to-peer3 up

is_reached() { [[ $(on_state status || true) != *reach* ]]; }
eventually is_reached
stop_writer
eventually says 0 healthy on_state status
heal
in_sync
stop_watcher
stop_worker

VOLUME=distributed STALE_BRICK='' MIRROR=$LAB/mirror-distributed STATE=$LAB/state-distributed WORKER=$distributed_worker
cd "$LAB/mnt/distributed" || exit
# A worker that is slow to look says nothing about the other hosts' bricks. One that has looked does.
kill -STOP "$WORKER"
eventually says 1 'behind.*behind.*behind' on_state status
kill -CONT "$WORKER"
set_option changelog.changelog off
eventually says 1 'silent: peer2:[^:]*: its changelog' on_state status
set_option changelog.changelog on
in_sync
workload later random 300
in_sync
stop_worker

# As on a host that is not one of the volume's: with no store, everything comes over ssh.
MIRROR=$LAB/outside
unshare --mount sh -c 'mount -t tmpfs tmpfs /var/lib/glusterd && exec "$@"' - \
  "$BRICKLOG" sync --once --volume peer2:distributed --to "$MIRROR" --state "$LAB/state-outside"
equal
