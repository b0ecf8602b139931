# shellcheck shell=bash
whole_volume v 2
set_option features.shard on features.shard-block-size 4MB
mkdir -p shares/a shares/b
OPTIONS=(--subdir shares/a)
is_equal() {
  local fresh
  fresh=$(mktemp -d "$LAB/mnt/fresh.XXXXXX") && mount_sound_bricks "$fresh"
  checkpoint && tree-diff "$fresh/shares/a" "$MIRROR"
}
head -c 9000000 /dev/urandom >shares/a/image
started
for round in 1 2 3; do
  workload "shares/a/in$round" random 60 $round && workload "shares/b/out$round" random 60 $round
  [ $round != 2 ] || { kill_worker && kill_brick 1 && sleep 1 && start_bricks && eventually ls shares/a/image && sleep 5 && start_worker; }
  mv "shares/a/in$round" shares/b && mv "shares/b/out$round" shares/a
  echo x >"file$round" && ln "file$round" shares/a
  dd if=/dev/urandom of=shares/a/image bs=4k seek=2000 count=1 conv=notrunc status=none
  is_equal
done
says 0 ' 0 differences' on_state verify
says 0 'mirror of v/shares/a ' bricklog status --to "$MIRROR"

mv shares/a shares/old
eventually says 1 'paused: .*no directory' on_state status
[ -e "$MIRROR/image" ]
mv shares/b shares/a
is_equal
