# shellcheck shell=bash
# Each checkpoint is restored as the volume was, beside a worker. Arguments: directory, ssh or gluster+ssh.
whole_volume v 2
OPTIONS=(--keep 1d) REACH=()
[ "$1" = directory ] || { over_ssh && REACH=(--remote-command "$BRICKLOG"); }
[ "$1" != ssh ] || TO=ssh://lab$MIRROR
[ "$1" != gluster+ssh ] || secondary gluster+ssh 2
restore() { bricklog restore "${TO:-$MIRROR}" "${REACH[@]}" "$@"; }
head -c 20000000 /dev/urandom >large && truncate -s 30000000 large
started && checkpoint
times=()
for round in 0 1 2 3; do
  workload busy random 150 "$round"
  dd if=/dev/urandom of=large bs=4k seek=$((round * 2000)) count=2 conv=notrunc status=none
  [ "$round" != 1 ] || { kill_worker && truncate -s 17000000 large && start_worker; }
  in_sync
  times+=("$(date +%s.%N)")
  fresh=$(mktemp -d "$LAB/mnt/fresh.XXXXXX") && mount_sound_bricks "$fresh"
  cp -a "$fresh" "$LAB/then-$round" && umount "$fresh"
done
start_writer
for round in 0 1 2 3; do
  says 0 'restored the checkpoint of' restore --at "${times[round]}" --into "$LAB/back-$round"
  tree-diff "$LAB/then-$round" "$LAB/back-$round"
  quietly bricklog deleted "${TO:-$MIRROR}" "${REACH[@]}"
done
stop_writer
# The worker's kind of mount has caches, which would hide its latest records from those readers.
[ "$1" != gluster+ssh ] || grep -q pass-through "$LAB/log/bricklog-copy.log"
rm -rf busy large
in_sync
restore --at "${times[3]}" --into "$LAB/back" && tree-diff "$LAB/then-3" "$LAB/back"
bricklog deleted "${TO:-$MIRROR}" --json "${REACH[@]}" >"$LAB/deleted"
says 0 '^"restorable": ?true$' sort -u <(grep -oE '"restorable": ?[a-z]+' "$LAB/deleted")
says 0 'kept CHANGELOG.* large' bricklog deleted "${TO:-$MIRROR}" large "${REACH[@]}"
restore large --deleted --into "$LAB/large" && cmp "$LAB/then-3/large" "$LAB/large/large"
says 0 '^0$' logged 'no changelog accounts'
