# shellcheck shell=bash
# `prune` spares what geo-replication, glusterfind and a worker still need.
volume v 1
brick=$LAB/bricks/v-1
touch early
quietly glusterfind create nightly v
set_option changelog.rollover-time 2
sleep 4
since=$(date +%s)
sleep 2
mkdir 'new dir'
sleep 4

count() { find "$brick/.glusterfs/changelogs" -name 'CHANGELOG.*' | wc -l; }
prune() { bricklog prune "$brick" --before now "$@"; }
all=$(count)
stime=trusted.glusterfs.$(cat /proc/sys/kernel/random/uuid).$(cat /proc/sys/kernel/random/uuid).stime
setfattr -n "$stime" -v 0xffffffff00000000 "$brick"
says 0 "stime holds $all changelogs: its mark holds no time.*session nightly holds [1-9]" prune --yes
setfattr -n "$stime" -v "$(printf '0x%08x00000000' "$since")" "$brick"
once
mkdir "$LAB/other"
cp -r "$brick/.glusterfs/changelogs" "$LAB/other"
says 0 'deleted +0 changelogs.*does not know this brick' bricklog prune "$LAB/other" --before now --yes --state "$STATE"
[ "$(count)" = "$all" ]
says 0 'deleted +[1-9].*stime holds [1-9]' prune --yes --state "$STATE"
says 0 'NEW new%20dir' bricklog changes "$brick" --since "$since"

setfattr -x "$stime" "$brick"
quietly glusterfind delete nightly v
since=$(date +%s)
touch unsynced
sleep 4
says 0 'bricklog worker .* holds [1-9]' prune --yes --state "$STATE"
says 0 unsynced bricklog dump "$brick" --since "$since"
once
equal
