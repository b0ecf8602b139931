# shellcheck shell=bash
# Where glusterfind is right, `changes` prints the same lines; and `prune` spares what others need.
volume v 1
brick=$LAB/bricks/v-1
mkdir d gone
touch d/{edited,moved,removed,linked} gone/file
ln d/linked d/twin
quietly glusterfind create nightly v
set_option changelog.rollover-time 2
sleep 4
since=$(date +%s)
sleep 2
mkdir 'new dir'
echo x >'new dir/100%'
echo x | tee -a d/edited >>d/linked
mv d/moved 'd/is moved'
rm -r d/removed gone
sleep 4
until=$(date +%s)
sleep 3
compare() {
  quietly glusterfind query v "$LAB/theirs" "$@"
  [ -s "$LAB/theirs" ]
  diff <(sort "$LAB/theirs") <(bricklog changes "$brick" "$@" | sort)
}
compare --since-time "$since" --end-time "$until"
compare --since-time "$since" --end-time "$until" -N --output-prefix '/m nt' --field-separator '|'
compare --full --no-encode

count() { find "$brick/.glusterfs/changelogs" -name 'CHANGELOG.*' | wc -l; }
prune() { bricklog prune "$brick" --before now "$@"; }
all=$(count)
stime=trusted.glusterfs.$(cat /proc/sys/kernel/random/uuid).$(cat /proc/sys/kernel/random/uuid).stime
setfattr -n "$stime" -v 0xffffffff00000000 "$brick"
says 0 "stime holds $all changelogs: its mark holds no time.*session nightly holds [1-9]" prune --yes
setfattr -n "$stime" -v "$(printf '0x%08x00000000' "$since")" "$brick"
quietly glusterfind pre nightly v "$LAB/theirs"
quietly glusterfind post nightly v
once
mkdir "$LAB/other"
cp -r "$brick/.glusterfs/changelogs" "$LAB/other"
says 0 'deleted +0 changelogs.*does not know this brick' bricklog prune "$LAB/other" --before now --yes --state "$STATE"
[ "$(count)" = "$all" ]
says 0 'deleted +[1-9].*stime holds [1-9]' prune --yes --state "$STATE"
says 0 'NEW new%20dir' bricklog changes "$brick" --since "$since"

setfattr -x "$stime" "$brick"
quietly glusterfind delete nightly v
touch unsynced
sleep 4
says 0 'bricklog worker .* holds [1-9]' prune --yes --state "$STATE"
says 0 unsynced bricklog dump "$brick" --since "$(($(date +%s) - 5))"
once
equal
