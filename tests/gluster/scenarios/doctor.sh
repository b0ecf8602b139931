# shellcheck shell=bash
# `doctor` tells every problem at once, changes nothing, and its commands mend them.
CHANGELOG=off cluster v 1
doctor() { bricklog doctor "${SOURCE[@]}" --to "${TO:-$MIRROR}" --state "$STATE" "${OPTIONS[@]}" "$@"; }
# found VERDICT KEY: that key of each such check.
found() { { doctor --json || true; } | python3 -c 'import json, sys
print(*(it[sys.argv[2]] for it in json.load(sys.stdin)["checks"] if it["verdict"] == sys.argv[1]), sep="\n")' "$@"; }
echo text >file
mkdir "$MIRROR" && echo mine >"$MIRROR/other"
before=$(fingerprint)
OPTIONS=(--remote-command /nowhere)
says 1 'would not start' doctor
says 0 '^changelog destination ssh ssh$' xargs < <(found problem topic | sort)
says 0 'ssh peer2 /nowhere --version.*ssh peer3.*--adopt' found problem fix
[ "$(fingerprint)" = "$before" ]
[ ! -e "$STATE" ]

quietly eval "$(found problem fix | grep '^gluster')"
OPTIONS=(--remote-command "$BRICKLOG")
says 1 '1 problem' doctor
says 2 'not empty' sync_ --once
anew fresh
eventually says 0 'would start: 0 problems' doctor
[ ! -e "$MIRROR" ]
[ ! -e "$STATE" ]
started
says 1 'state: .*bricklog status' doctor
stop_worker

# What a worker can live with is a warning.
ip link set to-peer3 down
says 0 'warning +ssh: peer3' doctor
ip link set to-peer3 up
loop_disk "$LAB/small" 8M mkfs.ext4
anew small/mirror
says 0 'warning +room' doctor
mount -t ramfs ramfs "$LAB/small"
says 0 '--no-xattrs.*--no-acls' doctor

CHANGELOG=off gluster-lab volume copy 1
TO=gluster+ssh://lab/copy
says 0 '^gluster volume set copy features.read-only on$' grep read-only < <(found warning fix)
TO=gluster://lab/nothing says 1 'problem +destination' doctor
SOURCE=(--volume nothing)
says 1 'problem +volume' doctor
