# shellcheck shell=bash
whole_volume v 1
head -c 64M /dev/urandom >log
started
checkpoint
while echo "a line at $EPOCHREALTIME" >>log; do sleep 0.02; done &
writer=$!
sleep 3
size=$(stat -c %s log)
checkpoint
cmp -n "$size" "$LAB/bricks/v-1/log" "$MIRROR/log"
stop_worker
once
kill "$writer"
sleep 1
started
in_sync

# A copy that cannot be written to in place is replaced.
cat /bin/sleep log >program && chmod +x program
checkpoint
"$MIRROR/program" 100 &
echo more >>program
in_sync
