# shellcheck shell=bash
volume v 2
workload . fops 10
mkdir dir && echo inside >dir/file && head -c 6000000 /dev/urandom >large && mkfifo fifo && echo 1 >one && ln one two
once
before=$(fingerprint)

# A lost or corrupt state is rebuilt, and nothing is copied.
rebuilds() {
  says 2 "$1.*--adopt" sync_ --once
  once --adopt
  [ "$(fingerprint)" = "$before" ]
}
rm -r "$STATE" && rebuilds 'state is lost'
rm "$STATE/index.redb" && rebuilds corrupt
truncate -s 5000 "$STATE/index.redb" && rebuilds corrupt
dd if=/dev/urandom of="$STATE/index.redb" bs=4096 seek=1 count=300 conv=notrunc status=none && rebuilds corrupt
for file in "$STATE"/{identity,status,failures,index.redb}; do echo junk >"$file"; done && rebuilds corrupt

# A copy that something else made is adopted.
rm -r "$STATE" "$MIRROR" && rsync -aHAX ./ "$MIRROR/"
kept=$(inode large)
rm "$MIRROR/fifo" && mknod "$MIRROR/fifo" c 0 0
touch "$MIRROR/extra" && echo insidE >"$MIRROR/dir/file" && touch -r dir/file "$MIRROR/dir/file"
once --adopt
equal
[ "$(inode large)" = "$kept" ]

damage() {
  rm -rf "$MIRROR/d0/d0" "$MIRROR/fifo" "$MIRROR/two"
  mkdir -p "$MIRROR/fifo/below" && touch "$MIRROR/extra" && cp -a "$MIRROR/one" "$MIRROR/two"
  echo insidE >"$MIRROR/dir/file" && touch -r dir/file "$MIRROR/dir/file" && chmod 700 "$MIRROR/dir"
  # No record tells of this.
  fallocate --punch-hole --offset "$1" --length 65536 large
  says 1 'missing  d0/d0' on_state verify
  for line in 'extra    extra' 'dir/file: content' 'dir: mode' 'fifo: type' 'large: content' 'two: hard links'; do
    says 1 "$line" on_state verify
  done
  says 0 '0 left after the repair' on_state verify --repair
  equal
}
damage 0
started
outlast_records
damage 1048576

# Links that are planted in the mirror lead nowhere.
mkdir "$LAB/outside" && echo precious >"$LAB/outside/file" && echo precious >"$LAB/outside/linked"
rm -r "$MIRROR/dir" "$MIRROR/one" "$MIRROR/two"
ln -s "$LAB/outside" "$MIRROR/dir" && ln -s "$LAB/outside/file" "$MIRROR/one" && ln "$LAB/outside/linked" "$MIRROR/two"
outside() { stat -c '%a %u %s %y' "$LAB"/outside/* && ls "$LAB/outside"; }
before=$(outside)
rm dir/file && touch dir/new && echo 2 >>one && chmod 600 one
in_sync
[ "$(outside)" = "$before" ]
