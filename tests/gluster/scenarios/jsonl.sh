# shellcheck shell=bash
whole_volume v 1
file=$LAB/out/events.jsonl
TO=jsonl:$file
workload early random 200 1
says 0 'events published, 0 gaps' sync_ --once
check-events "$file" .
says 2 'is for mirrors' sync_ --once --exclude x
STATE=$LAB/other says 2 'not empty' sync_ --once
TO=$MIRROR says 2 'give another folder' sync_ --once

# Leave to adopt another file changes nothing for its own.
OPTIONS=(--adopt)
start_writer
for _ in $(seq 8); do start_worker && sleep "0.$RANDOM" && kill_worker && printf '{"torn' >>"$file"; done
stop_writer
: >"$LAB/worker.log"
OPTIONS=(--metrics 9100 --log-format json)
started
touch $'not\xffutf8'
checkpoint
check-events "$file" .
http_get 9100/metrics >"$LAB/metrics"
promtool check metrics <"$LAB/metrics"
for metric in 'operations_total [1-9]' 'bytes_total [1-9]' 'retries_total 0' 'parked_items 0' 'lag_seconds{brick=.*} [0-9]' \
  'backlog_bytes{' 'phase{phase="paused"} 0'; do
  grep -q "^bricklog_$metric" "$LAB/metrics"
done
ss -Hltn 'sport = 9100' | quietly grep 127.0.0.1:9100
says 0 healthy http_get 9100/health

mv "$file" "$file.1"
eventually says 1 'has been moved' on_state status
says 1 503 http_get 9100/health
stop_worker
python3 -c 'import json, sys; assert [json.loads(line)["level"] for line in sys.stdin]' <"$LAB/worker.log"
OPTIONS=()
touch after
once --adopt
cat "$file.1" "$file" >"$LAB/both"
check-events "$LAB/both" .

set_option changelog.changelog off && sleep 2 && set_option changelog.changelog on && sleep 3
says 1 'published, [1-9] gap' sync_ --once
grep -q '^{"type":"gap","reason":"the changelog was off' "$file"
TO=jsonl:$LAB/late STATE=$LAB/late-state says 0 ' 0 events' sync_ --once --from-now

# A write to a shard is its file's.
set_option features.shard on features.shard-block-size 4MB
umount -l "$LAB/mnt/v" && mount -t glusterfs lab:/v "$LAB/mnt/v" && cd "$LAB/mnt/v" || exit
head -c 9000000 /dev/zero >image && once
: >"$file"
echo x | dd of=image bs=1 seek=8000000 conv=notrunc status=none
once --adopt
grep -q '"type":"data".*"path":"/image"' "$file"
says 1 '' grep -F .shard "$file"
