# shellcheck shell=bash
# Arguments: `restart` for a gap, or `unlogged` for --rescan. Half of the bricks are on another host.
gluster-lab peers 2
over_ssh
quietly gluster --mode=script volume create v {lab,peer2}":$LAB/bricks/v-1" force
quietly gluster volume set v changelog.changelog on changelog.rollover-time 2 features.shard on features.shard-block-size 4MB
quietly gluster volume start v
mkdir "$LAB/mnt/v" && mount -t glusterfs -o acl lab:/v "$LAB/mnt/v" && cd "$LAB/mnt/v" || exit
VOLUME=v SOURCE=(--volume v) OPTIONS+=(--metrics 9100)
workload quiet create 500
mkdir busy gone && workload gone create 20
for name in busy/{1..8}; do head -c 100000 /dev/urandom >"$name"; done
head -c 20000000 /dev/urandom >image
sleep 8

if [ "$1" = unlogged ]; then
  says 2 'expected a duration' sync_ --rescan soon
  started && outlast_records && stop_worker
  for name in busy/*; do fallocate --punch-hole --offset 8192 --length 8192 "$name"; done
  fallocate --punch-hole --offset 9000000 --length 100000 image
  fallocate --length 200000 busy/1
  once
  says 1 differ equal
  once --rescan 1s
  equal
  OPTIONS+=(--rescan 3s)
  started
  fallocate --punch-hole --offset 40000 --length 8192 busy/2
  eventually cmp busy/2 "$MIRROR/busy/2"
else
  started && outlast_records && stop_worker
  for name in busy/{1..4}; do cp -p "$name" "$LAB/times" && printf x 1<>"$name" && touch -r "$LAB/times" "$name"; done
  mkdir busy/new && mv busy/1 busy/new && mv busy/2 busy/5 && chmod 600 busy/6 && ln busy/7 link && rm -r gone
  printf x | dd of=image bs=1 seek=13000000 conv=notrunc status=none
  sleep 3
  find "$LAB"/{,peer2/}bricks/v-1/.glusterfs/changelogs -name 'CHANGELOG.*' -newer "$STATE/status" -delete
  kill_brick 1 && start_bricks
  started
  eventually says 0 'newer ctimes' cat "$LAB/worker.log"
fi
in_sync
# The quiet files have not been looked at.
(($(metric operations_total) < 500))
