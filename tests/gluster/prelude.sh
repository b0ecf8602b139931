# shellcheck shell=bash
# Read before each scenario, inside its lab. A scenario runs in the top of its volume's mount.
unset BASH_ENV
set -Eeuo pipefail
trap 'echo "failed at ${BASH_SOURCE[0]##*/}:$LINENO (from ${BASH_LINENO[*]}): $BASH_COMMAND" >&2; tail -n 15 "$LAB/worker.log" >&2' ERR
# TO is what --to gets, unless that is the folder MIRROR.
MIRROR=$LAB/mirror TO='' STATE=$LAB/state OPTIONS=()
# The number of a replica that has missed writes. See mount_sound_bricks.
STALE_BRICK=''
# Whether the writer uses no name twice, and moves no directory. Where bricks go and come, either can
# leave the volume itself with a name that no client can read, and so with nothing to compare.
FRESH_NAMES=false
touch "$LAB/worker.log"

bricklog() { "$BRICKLOG" "$@"; }
quietly() { "$@" >/dev/null; }

# volume NAME BRICKS [create options]
volume() {
  gluster-lab volume "$@"
  VOLUME=$1 SOURCE=()
  for number in $(seq "$2"); do SOURCE+=(--brick "$LAB/bricks/$1-$number"); done
  cd "$LAB/mnt/$1" || exit
}

sync_() { "$BRICKLOG" sync "${SOURCE[@]}" --to "${TO:-$MIRROR}" --state "$STATE" "${OPTIONS[@]}" "$@"; }
once() { sync_ --once "$@" 2>>"$LAB/worker.log"; }
on_state() { bricklog "$1" --state "$STATE" "${@:2}"; }

start_worker() {
  "$BRICKLOG" sync "${SOURCE[@]}" --to "${TO:-$MIRROR}" --state "$STATE" "${OPTIONS[@]}" 2>>"$LAB/worker.log" &
  WORKER=$!
}
started() { start_worker && eventually says 0 healthy on_state status; }
stop_worker() { kill -TERM "$WORKER" && wait "$WORKER"; }
kill_worker() { kill -KILL "$WORKER" && ! wait "$WORKER" 2>/dev/null; }

checkpoint() { on_state checkpoint --wait 90; }
# A heal can fail for good, or leave an old mtime. A mount that sees that replica then gives errors,
# or either time. So the volume is what its other bricks have, while the worker still sees them all.
mount_sound_bricks() {
  local stale=${STALE_BRICK:+$VOLUME-client-$((STALE_BRICK - 1))}
  mount -t glusterfs -o "acl${stale:+,xlator-option=$stale.remote-subvolume=/nowhere}" "lab:/$VOLUME" "$1"
  [ -z "$stale" ] || grep -qx 'connected = 0' "$1/.meta/graphs/active/$stale/private"
}
# Through a new mount: a client caches content for as long as the mtime stays the same.
equal() {
  local fresh code=0
  fresh=$(mktemp -d "$LAB/mnt/fresh.XXXXXX")
  mkdir "$fresh"/{primary,secondary}
  mount_sound_bricks "$fresh/primary"
  if [[ $TO == gluster* ]]; then
    mount -t glusterfs -o acl "lab:/${TO##*/}" "$fresh/secondary"
    tree-diff --gfids "$fresh"/{primary,secondary} || code=$?
    umount "$fresh/secondary"
  else
    tree-diff "$fresh/primary" "$MIRROR" || code=$?
  fi
  umount "$fresh/primary"
  return $code
}
in_sync() { checkpoint && equal; }
# Until the worker has no record left that would mend a damaged mirror by itself.
outlast_records() { checkpoint && checkpoint; }
inode() { stat -c %i "$MIRROR/$1"; }
# Changes if anything at all is done to the mirror.
fingerprint() { find "${1:-$MIRROR}" -name .bricklog -prune -o -printf '%P %i %C@\n' | sort | md5sum; }

# says CODE PATTERN COMMAND...: the command exits with CODE, and its output matches.
says() {
  local code=0 output
  output=$("${@:3}" 2>&1) || code=$?
  [[ $code == "$1" && $output =~ $2 ]] && return
  echo "expected exit $1 and /$2/ from ${*:3}, got exit $code: $output" >&2
  return 1
}

eventually() {
  for _ in $(seq 300); do
    "$@" >/dev/null 2>&1 && return
    sleep 0.2
  done
  "$@"
}

# kill_brick NUMBER: by the process ID that this lab's glusterd recorded.
kill_brick() { kill -KILL "$(cat /run/gluster/vols/"$VOLUME"/*"$VOLUME-$1".pid)"; }
start_bricks() { quietly gluster volume start "$VOLUME" force; }
set_option() { quietly gluster --mode=script volume set "$VOLUME" "$@"; }

# These three take a volume on which a rebalance or a remove-brick has been started.
await_migration() { eventually says 0 'completed|failed' gluster volume status "$1" tasks; }
# By the migration's own log: a busy glusterd misses its last message, and says that it failed.
migrated() {
  await_migration "$1" && says 0 completed tail -n 1 <(grep 'Rebalance is' "$LAB/log/$1-rebalance.log")
}
# finish_removal VOLUME COMMAND...: the remove-brick without its last word. The writers have stopped.
finish_removal() {
  # GlusterFS gives up if a directory goes at the wrong moment.
  migrated "$1" || { "${@:2}" stop && "${@:2}" start && migrated "$1"; }
  # It takes force after that missed message, or if a file was renamed while it was moved.
  "${@:2}" commit || "${@:2}" force
}

# Like `volume`, but the worker is given the volume's name.
whole_volume() {
  volume "$@"
  SOURCE=(--volume "lab:$1")
}
# cluster NAME SETS [arbiter 1]: like `whole_volume`, with replica 3 on three hosts.
cluster() {
  gluster-lab peers 3 && over_ssh && gluster-lab cluster "$@"
  VOLUME=$1 SOURCE=(--volume "lab:$1")
  cd "$LAB/mnt/$1" || exit
}
logged() { grep -cE "$1" "$LAB/worker.log" || true; }
no_mount_process() { ! pgrep -f 'volfile-id=.*/run/bricklog'; }
# A directory that has lost its handle can stay unhealed for good. The mirror must be right anyway.
heal() {
  for _ in $(seq 10); do
    gluster volume heal "$VOLUME" &>/dev/null || true
    [[ $(gluster volume heal "$VOLUME" info) =~ "entries: "[^0] ]] || return 0
    sleep 1
  done
}
# Of the worker so far: `io_bytes rchar` is what it has read, and `wchar` what it has written.
io_bytes() { sed -n "s/^$1: //p" "/proc/$WORKER/io"; }

busy() { if $FRESH_NAMES; then workload "busy$1" fops 1 "$1"; else workload busy random 60 "$1"; fi; }
# Its operations may fail, as a user's do in an outage.
start_writer() {
  touch "$LAB/writing"
  for ((seed = 1; ; seed++)); do
    [ -e "$LAB/writing" ] || break
    busy $seed || true
    workload "made$((seed % 3))" create 10 $seed || true
    sleep 0.2
  done 2>/dev/null &
  WRITER=$!
}
stop_writer() { rm "$LAB/writing" && wait "$WRITER"; }

# Until stop_watcher, no name that is now below the mirror's folder $1 may be missing or replaced.
start_watcher() {
  touch "$LAB/watching"
  python3 - "$MIRROR/$1" "$LAB/watching" <<'PY' &
import os, sys, time
paths = [os.path.join(folder, name) for folder, _, names in os.walk(sys.argv[1]) for name in names]
inodes = [os.lstat(path).st_ino for path in paths]
assert paths
while os.path.exists(sys.argv[2]):
    assert inodes == [os.lstat(path).st_ino for path in paths]
    time.sleep(0.01)
PY
  WATCHER=$!
}
stop_watcher() { rm "$LAB/watching" && wait "$WATCHER"; }

# secondary SCHEME BRICKS [create options]: the volume `copy`, which clients cannot write to.
secondary() {
  CHANGELOG=off gluster-lab volume copy "${@:2}"
  quietly gluster volume set copy features.read-only on
  TO=$1://lab/copy MIRROR=$LAB/mnt/copy
}
over_ssh() {
  gluster-lab sshd
  OPTIONS+=(--remote-command "$BRICKLOG")
}

# A real S3 server on this lab's loopback, with the bucket `bucket`. rclone knows it as `s3:`.
# No credentials of this machine's are used, and its metadata service is never asked.
unset "${!AWS_@}"
export AWS_EC2_METADATA_DISABLED=true AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
export AWS_ENDPOINT_URL=http://127.0.0.1:9000 AWS_ACCESS_KEY_ID=lab-key-id AWS_SECRET_ACCESS_KEY=hush-hush-hush
export RCLONE_CONFIG=/dev/null RCLONE_CONFIG_S3_TYPE=s3 RCLONE_CONFIG_S3_PROVIDER=Minio RCLONE_CONFIG_S3_ENDPOINT=$AWS_ENDPOINT_URL
export RCLONE_CONFIG_S3_ACCESS_KEY_ID=$AWS_ACCESS_KEY_ID RCLONE_CONFIG_S3_SECRET_ACCESS_KEY=$AWS_SECRET_ACCESS_KEY
start_s3() {
  s3-server "$LAB/s3" &>>"$LAB/s3.log" &
  SERVER=$!
  eventually rclone mkdir --retries 1 --low-level-retries 1 s3:bucket
}
kill_server() { kill -KILL "$SERVER" && ! wait "$SERVER" 2>/dev/null; }
http_get() { python3 -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode(), end="")' "http://127.0.0.1:$1"; }
# metric NAME: of a worker with `--metrics 9100`.
metric() { http_get 9100/metrics | sed -n "s/^bricklog_$1 //p"; }
no_secret() { ! { cat "$LAB/worker.log"; on_state status --json || true; find "$STATE" -type f -exec cat {} +; } | quietly grep -a hush; }

# anew NAME: another mirror of the same volume, with a state of its own.
anew() { MIRROR=$LAB/$1 STATE=$LAB/${1//\//-}-state; }
# odd_disk KIND: mounts odd_fs.py at $LAB/KIND, over $LAB/KIND.real. Debian's own Python has fusepy.
odd_disk() {
  mkdir "$LAB/$1" "$LAB/$1.real"
  /usr/bin/python3 "${BASH_SOURCE[0]%/*}/odd_fs.py" "$LAB/$1.real" "$LAB/$1" "$1" &
  eventually mountpoint "$LAB/$1"
}
# loop_disk FOLDER SIZE MKFS...: a small file system of its own.
loop_disk() {
  truncate -s "$2" "$1.img" && "${@:3}" -q "$1.img" && mkdir -p "$1" && mount -o loop "$1.img" "$1"
}
# A mount on which a client can set capabilities and labels.
privileged_mount() {
  local at
  at=$(mktemp -d "$LAB/mnt/privileged.XXXXXX")
  glusterfs -s lab --volfile-id "$1" --acl --capability --selinux "$at" && echo "$at"
}
# handle BRICK NAME: the path of that file's hard link in .glusterfs.
handle() { find "$1/.glusterfs" -samefile "$1/$2"; }
