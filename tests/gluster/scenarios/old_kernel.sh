# shellcheck shell=bash
# Everything runs without the calls that Linux has gained since 3.10, and so without birth times.
cluster v 1
cc -o "$LAB/old_kernel" "${BASH_SOURCE[0]%/*}/../old_kernel.c"
says 0 '^-$' "$LAB/old_kernel" stat -c %w "$LAB/worker.log"
new=$BRICKLOG BRICKLOG=$LAB/old-bricklog
printf '#!/bin/sh\nexec %s %s "$@"\n' "$LAB/old_kernel" "$new" | install /dev/stdin "$BRICKLOG"
OPTIONS=(--keep 1h --remote-command "$BRICKLOG")
cp ~/.ssh/authorized_keys "$LAB/keys"
sed -i "s|^|restrict,command=\"$BRICKLOG serve --read-only\" |" ~/.ssh/authorized_keys
since=$(date +%s)
workload old fops 10
head -c 20M /dev/urandom >large
bricklog doctor "${SOURCE[@]}" --to "$MIRROR" --state "$STATE" "${OPTIONS[@]}"
started
in_sync
outlast_records
at=$(date +%s)
rsync -aHAXS --exclude /.bricklog "$MIRROR/" "$LAB/then"
checkpoint

start_writer
for _ in 1 2 3; do sleep 2 && kill_worker && start_worker; done
stop_writer
rm -r old && echo more >>large
in_sync
says 0 ' 0 differences' on_state verify
bricklog restore "$MIRROR" --at "$at" --into "$LAB/restored"
tree-diff "$LAB/then" "$LAB/restored"
stop_worker

brick=$LAB/bricks/v-1 end=$(($(date +%s) - 3))
for command in dump replay stats changes 'log large'; do
  read -ra words <<<"$command $brick --since $((since + 1)) --until $end"
  cmp <(bricklog "${words[@]}" 2>/dev/null) <("$new" "${words[@]}" 2>/dev/null)
  says 0 . bricklog "${words[@]}"
done
says 0 'no damage' bricklog check "$brick"
bricklog scrub "$brick" --out "$LAB/scrubbed"
says 0 'could go' bricklog prune "$brick" --before now

cp "$LAB/keys" ~/.ssh/authorized_keys
anew far && secondary gluster+ssh 1
once
equal
