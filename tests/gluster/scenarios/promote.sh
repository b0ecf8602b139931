# shellcheck shell=bash
# A busy worker is promoted away from each kind of mirror, while it runs or is frozen.
whole_volume v 1 && secondary gluster 1 && over_ssh && start_s3
contents() { (cd "$1" && find . -printf '%p %i %C@\n' | sort | md5sum); }
FRESH_NAMES=true
start_writer
for to in "$LAB/near" "ssh://lab$LAB/far" gluster://lab/copy s3://bucket/data; do
  TO=$to STATE=$LAB/state-${to##*/} REACH=(--remote-command "$BRICKLOG") seen=$LAB/${to##*/}
  [[ $to != gluster* ]] || seen=$MIRROR
  [[ $to != s3* ]] || seen=$LAB/s3/bucket
  start_worker && began=$(date +%s) && checkpoint
  [ "$(bricklog status --to "$TO" "${REACH[@]}" --json | sed -n 's/.*"recovery_point": \([0-9]*\).*/\1/p')" -ge "$began" ]
  says 0 'mirror of v .*held by a worker on lab.*not promoted' bricklog status --to "$TO" "${REACH[@]}"
  [[ $to != ssh* ]] || kill -STOP "$WORKER"
  says 0 'recovery point 20' bricklog promote "$TO" "${REACH[@]}"
  before=$(contents "$seen") && kill -CONT "$WORKER"
  eventually says 1 'paused: .*promoted' on_state status
  sleep 2 && stop_worker
  says 2 'promoted' sync_ --adopt --once
  [ "$(contents "$seen")" = "$before" ]
  bricklog demote "$TO" "${REACH[@]}"
done
stop_writer
TO=gluster://lab/copy STATE=$LAB/state-copy
once && equal
