# shellcheck shell=bash
# ext4 counts blocks as free that nobody can use. Overwrites and chmods still succeed, and go unlogged.
loop_disk "$LAB/bricks" 64M mkfs.ext4 -b 4096 -I 512
whole_volume v 1
set_option storage.reserve 0 changelog.rollover-time 20
log=$LAB/bricks/v-1/.glusterfs/changelogs/CHANGELOG
for number in $(seq 10); do echo old >"file$number"; done
started
in_sync

room() { echo $((4096 - $(stat -c %s "$log"))); }
pad() { ln -s x "$(printf "%0$1d" "$((RANDOM * 10000 + $(room)))")"; }
# lose TEXT MODE: from just after a rollover, fills the changelog's block with whole records, and then the disk.
lose() {
  local before overhead
  eventually says 0 '^4045$' room
  before=$(room) && pad 100 && overhead=$((before - $(room) - 100))
  while (($(room) > overhead + 250)); do pad 100; done
  pad $(($(room) - overhead))
  for _ in 1 2 3; do
    dd if=/dev/zero of="$LAB/bricks/filler" bs=4k oflag=append conv=notrunc 2>/dev/null || sync -f "$LAB/bricks"
  done
  for number in $(seq 10); do echo "$1" 1<>"file$number" && chmod "$2" "file$number"; done
  says 0 '^0$' room
}

lose new 600
eventually says 1 'paused: .*v-1 is full' on_state status
rm "$LAB/bricks/filler"
in_sync
stop_worker

# With no worker to see it, and with later records behind the missing ones.
lose two 640
rm "$LAB/bricks/filler"
touch afterwards
: >"$LAB/worker.log"
start_worker
in_sync
says 0 'failed to write' cat "$LAB/worker.log"
