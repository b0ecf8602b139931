# shellcheck shell=bash
whole_volume v 1
over_ssh
MIRROR="$LAB/root/it's \$(here)" && TO=ssh://root@lab:22$MIRROR
mkdir "$LAB/root"
workload stays fops 5
head -c 30000000 /dev/urandom >large
says 2 'Host key verification failed' sync_ --once --ssh-option UserKnownHostsFile=/dev/null
says 2 'lab: .*nowhere.*No such file' bricklog sync --once --volume v --to "$TO" --state "$STATE" --remote-command /nowhere

ssh-keygen -q -t ed25519 -N '' -f "$LAB/key"
echo "restrict,command=\"$BRICKLOG serve --root $LAB/root\" $(cat "$LAB/key.pub")" >>~/.ssh/authorized_keys
OPTIONS=(--ssh-option "-i $LAB/key" --ssh-option IdentitiesOnly=yes)
TO=ssh://lab$LAB/elsewhere says 2 'may write only to' sync_ --once
TO=gluster+ssh://lab/v says 2 'not allowed' sync_ --once

# At this rate, the large file cannot have arrived.
says 124 '' timeout 3 "$BRICKLOG" sync --volume v --to "$TO" --state "$STATE" "${OPTIONS[@]}" --bwlimit 1M
[ ! -e "$MIRROR/large" ]
started
in_sync
start_watcher stays

link() { pgrep -P "$WORKER" -x ssh; }
carried() { sed -n 's/^rchar: //p' "/proc/$(link)/io"; }
before=$(carried)
printf change | dd of=large bs=1 seek=20000000 conv=notrunc status=none
in_sync
(($(carried) - before < 500000))

start_writer
sleep 1
kill -KILL "$(link)"
checkpoint
# A link that carries nothing, and does not close.
kill -STOP "$(link)"
eventually says 0 'silent for' cat "$LAB/worker.log"
stop_writer
in_sync
stop_watcher
says 0 ' 0 differences' on_state verify
stop_worker
eventually says 1 '^$' pgrep -f 'bricklog serve'
