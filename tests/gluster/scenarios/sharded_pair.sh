# shellcheck shell=bash
CHANGELOG=off whole_volume v 1
CHANGELOG=off gluster-lab volume copy 1
TO=gluster://lab/copy MIRROR=$LAB/mnt/copy OPTIONS=(--resume-georep)
gluster-lab georep v copy
set_option changelog.rollover-time 2
georep() { quietly gluster --mode=script volume geo-replication v lab::copy "$@"; }
marks() { getfattr --absolute-names -d -m 'stime$' -e hex "$LAB/bricks/v-1" | grep stime; }
georep start
eventually eval 'touch pulse && marks'
georep stop
before=$(marks)
# leaves_marks PATTERN
leaves_marks() {
  : >"$LAB/worker.log"
  started && in_sync && stop_worker
  [ "$(marks)" = "$before" ]
  [ "$(logged "WARN.*marks stay.*$1")" = 1 ]
}

OPTIONS=(--resume-georep --exclude '*.tmp')
leaves_marks exclude
OPTIONS=(--resume-georep)
VOLUME=copy set_option features.shard on features.shard-block-size 4MB
leaves_marks shards
set_option features.shard on features.shard-block-size 4MB
head -c 10M /dev/urandom >image
leaves_marks shards
