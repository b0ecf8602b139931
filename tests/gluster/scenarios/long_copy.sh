# shellcheck shell=bash
# A large file's copy is cut off twice, and goes on each time. Arguments: the scheme of the destination.
whole_volume v 1
over_ssh
if [ "$1" = ssh ]; then TO=ssh://lab$MIRROR far=$MIRROR; else secondary "$1" 1 && far=$LAB/bricks/copy-1; fi
head -c 48M /dev/urandom >large
sleep 3
has_mib() { (($(stat -c %s "$far"/.bricklog/holding/partial-*) >= $1 << 20)); }
OPTIONS+=(--bwlimit 3M)
start_worker
eventually has_mib 12
before=$(stat -c %i "$far"/.bricklog/holding/partial-*)
stop_worker
# What has arrived is compared, so a change to it is not missed.
printf changed 1<>large
start_worker
eventually has_mib 30
kill_worker
[ ! -e "$far/large" ]
started
checkpoint
(($(io_bytes wchar) < 24 << 20))
[ "$(stat -c %i "$far/large")" = "$before" ]
equal
[ -z "$(ls "$far/.bricklog/holding")" ]
