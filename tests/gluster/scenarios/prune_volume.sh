# shellcheck shell=bash
# `prune --volume` reaches every host, and spares the consumers on each.
cluster v 1
declare -A tops=([lab]=$LAB/bricks/v-1 [peer2]=$LAB/peer2/bricks/v-1 [peer3]=$LAB/peer3/bricks/v-1)
prune() { bricklog prune --volume v --before now "${OPTIONS[@]}" "$@"; }
touch early && sleep 6
# This worker is on another host.
far=(--volume v --to "$LAB/far" --state "$LAB/far-state" --once "${OPTIONS[@]}")
ssh -n peer2 "$BRICKLOG" sync "${far[@]}"
touch middle && sleep 6
once
touch late && sleep 6
stime=trusted.glusterfs.$(cat /proc/sys/kernel/random/uuid).$(cat /proc/sys/kernel/random/uuid).stime
setfattr -n "$stime" -v 0x0000000100000000 "${tops[peer3]}"
says 0 'lab:.*could go +[1-9].*peer2:.*could go +[1-9].*peer3:.*could go +0' prune
says 2 'peer2: .*nowhere' prune --yes --state "peer2:$LAB/nowhere"

# left HOST: the names that its changelogs still tell of.
left() { { bricklog dump "${tops[$1]}" 2>/dev/null || true; } | grep -oE 'early|middle|late' | xargs; }
prune --yes --state "$STATE" --state "peer2:$LAB/far-state"
[ "$(left lab), $(left peer2), $(left peer3)" = 'middle late, middle late, early middle late' ]
ssh -n peer2 "$BRICKLOG" sync "${far[@]}"
MIRROR=$LAB/far equal

setfattr -x "$stime" "${tops[peer3]}"
ip link set to-peer2 down
says 1 '"brick": "peer2:[^}]*"error"' prune --yes --json --state "$STATE"
[ "$(left lab), $(left peer2), $(left peer3)" = 'late, middle late, late' ]
ip link set to-peer2 up
once
equal
[ "$(logged gap)" = 0 ]
