# shellcheck shell=bash
volume v 1
mkdir locked && echo old >stuck && echo 1 >cursed
once
trap 'chattr -Rf -i "$MIRROR" || true' EXIT

# EINVAL for ever on one inode's metadata: the fault that leaves gsyncd Faulty.
cc -o "$LAB/refuse_chown" "${BASH_SOURCE[0]%/*}/../refuse_chown.c"
"$LAB/refuse_chown" "$BRICKLOG" sync "${SOURCE[@]}" --to "$MIRROR" --state "$STATE" 2>>"$LAB/worker.log" &
WORKER=$!
before=$(date +%s)
checkpoint
echo 2 >cursed && chown 666 cursed
workload rest create 200
eventually says 1 'cursed: Invalid argument.*gfid.*changelog .*CHANGELOG' on_state failures
says 1 '"errno": 22' on_state failures --json
says 1 'cursed is parked' on_state checkpoint --wait 6
says 0 'is complete' on_state checkpoint --at "$before"
says 1 '1 item parked' on_state status
says 1 "differs b'cursed': owner.*1 differences" equal
says 1 'cursed: Invalid argument' on_state retry
stop_worker
says 1 'cursed' on_state failures
once
equal
says 0 '0 items parked' on_state failures

# Content that keeps failing is never reported as synced, and a directory stands for its subtree.
chattr +i "$MIRROR/stuck" "$MIRROR/locked"
echo new >stuck && mkdir -p locked/a/b && touch locked/a/b/{1..20} free
says 1 'parked' sync_ --once
[ -e "$MIRROR/free" ]
says 1 'locked/a: Operation not permitted' on_state failures
[ "$(on_state failures --json | grep -c '"path"')" -le 4 ]
chattr -i "$MIRROR/locked"
says 1 'stuck: Operation not permitted' on_state retry
[ -e "$MIRROR/locked/a/b/20" ]
start_worker
says 1 'stuck is parked' on_state checkpoint --wait 6
chattr -i "$MIRROR/stuck"
says 0 '0 items parked' on_state retry
in_sync
stop_worker

# One file that cannot be removed keeps only itself and the directories above it.
chattr +i "$MIRROR/locked/a/b/7"
rm -r locked
says 1 'parked' sync_ --once
says 0 '^7$' ls "$MIRROR/locked/a/b"
chattr -i "$MIRROR/locked/a/b/7"
once
equal

# A mount that hides one of the mirror's directories is left alone, and what it hid is caught up.
mkdir -p hidden/below && touch hidden/{gone,below/gone}
once
mount -t tmpfs tmpfs "$MIRROR/hidden"
rm hidden/{gone,below/gone} && touch hidden/{new,below/new}
# Past its rollover, so that the next run does not read these records again.
start_worker
says 1 'hidden.* is parked' on_state checkpoint --wait 8
stop_worker
[ -z "$(ls -A "$MIRROR/hidden")" ]
umount "$MIRROR/hidden"
says 0 '0 items parked' on_state retry
equal

# What was put straight onto the brick is not passed over in silence.
mkdir new && echo x >"$LAB/bricks/v-1/new/unseen"
says 1 'parked' sync_ --once
says 1 'new/unseen: it has no GFID' on_state failures
quietly stat new/unseen
says 0 '0 items parked' on_state retry
equal
