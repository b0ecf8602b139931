# shellcheck shell=bash
# `prune --volume` reaches every host, and spares the consumers on each.
cluster v 1
declare -A tops=([lab]=$LAB/bricks/v-1 [peer2]=$LAB/peer2/bricks/v-1 [peer3]=$LAB/peer3/bricks/v-1)
count() { find "${tops[$1]}/.glusterfs/changelogs" -name 'CHANGELOG.*' | wc -l; }
prune() { bricklog prune --volume v --before now "${OPTIONS[@]}" "$@"; }
touch early && sleep 4
# This worker is on another host.
far=(--volume v --to "$LAB/far" --state "$LAB/far-state" --once "${OPTIONS[@]}")
ssh peer2 "$BRICKLOG" sync "${far[@]}"
since=$(date +%s)
touch middle && sleep 4
once
touch late && sleep 4
stime=trusted.glusterfs.$(cat /proc/sys/kernel/random/uuid).$(cat /proc/sys/kernel/random/uuid).stime
setfattr -n "$stime" -v 0x0000000100000000 "${tops[peer3]}"
says 0 'lab:.*could go +3.*peer2:.*could go +3.*peer3:.*could go +0' prune
says 2 'peer2: .*nowhere' prune --yes --state "peer2:$LAB/nowhere"

left() { echo "$(count lab) $(count peer2) $(count peer3)"; }
prune --yes --state "$STATE" --state "peer2:$LAB/far-state"
says 0 '^2 2 3$' left
says 0 middle bricklog dump "${tops[peer2]}" --since "$since"
ssh peer2 "$BRICKLOG" sync "${far[@]}"
MIRROR=$LAB/far equal

setfattr -x "$stime" "${tops[peer3]}"
ip link set to-peer2 down
says 1 '"brick": "peer2:[^}]*"error"' prune --yes --json --state "$STATE"
says 0 '^1 2 1$' left
ip link set to-peer2 up
once
equal
[ "$(logged gap)" = 0 ]
