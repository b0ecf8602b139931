# shellcheck shell=bash
# dump --follow through real rollovers and a real restart equals a later dump of the history.
volume v 1
brick=$LAB/bricks/v-1
"$BRICKLOG" dump --follow --format gluster "$brick" >"$LAB/followed" 2>"$LAB/findings" &
follower=$!
workload a churn 400
kill_brick 1
# A start in the second of the last rollover would overwrite that file of the history.
sleep 1
start_bricks
eventually mkdir b
workload b random 400
sleep 3
bricklog dump --format gluster "$brick" >"$LAB/history"
eventually cmp "$LAB/followed" "$LAB/history"
kill -TERM $follower
wait $follower
[ "$(wc -l <"$LAB/history")" -gt 2400 ]
says 0 'restart: .*restarted' cat "$LAB/findings"
