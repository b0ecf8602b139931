# shellcheck shell=bash
# A stream with three replicas and another publisher. $1 is the server's command.
command=$1
type "$command"
whole_volume v 1
declare -A servers
start_nats() {
  local routes
  routes=$(printf 'nats://127.0.0.1:622%s\n' 2 3 4 | grep -v "$1\$" | paste -sd,)
  "$command" -a 127.0.0.1 -p "422$1" -n "$1" -js -sd "$LAB/nats$1" --cluster_name lab --cluster "nats://127.0.0.1:622$1" \
    --routes "$routes" &>>"$LAB/nats$1.log" &
  servers[$1]=$!
}
find_leader() { LEADER=$(nats-client leader changes); }
read_events() { nats-client read changes "${TO##*/}" >"$LAB/events"; }
all_are_there() { checkpoint && eventually read_events && check-events "$LAB/events" .; }
# In turn: when two servers dial each other at once, one can be left out of the cluster.
for number in 2 3 4; do
  start_nats $number
  eventually grep 'Listening for route connections' "$LAB/nats$number.log"
done
eventually nats-client add changes 'gluster.>' num_replicas=3 max_msgs=20 'discard="new"'
TO=nats://127.0.0.1:4222/gluster.v

# A full stream refuses an event, and its leader may then take that event's ID for a duplicate.
seq -f file%g 800 | xargs touch
start_worker
eventually says 1 'maximum messages' on_state status
eventually nats-client set changes max_msgs=-1
all_are_there
stop_worker

while :; do nats-client noise gluster.noise || sleep 0.2; done &>/dev/null &
# in_backlog NAME COMMAND...: runs the command while a new state publishes the whole history.
in_backlog() {
  TO=nats://127.0.0.1:4222/gluster.$1 STATE=$LAB/state-$1
  eventually find_leader
  nats-client await "gluster.$1" 10 >"$LAB/awaiting-$1" &
  local awaiting=$!
  eventually test -s "$LAB/awaiting-$1"
  start_worker
  wait $awaiting
  "${@:2}"
  all_are_there
  stop_worker
}
kill_leader() { SERVER=${servers[$LEADER]} kill_server && start_nats "$LEADER"; }
restart_worker() { kill_worker && start_worker; }
# The worker is held, or it would be done before nats-client has started.
hold_and_step_down() { kill -STOP "$WORKER" && eventually nats-client step-down changes && kill -CONT "$WORKER"; }
in_backlog elected hold_and_step_down
in_backlog killed kill_leader
in_backlog restarted restart_worker
if [ "$command" = nats-server-current ]; then
  eventually nats-client set changes allow_atomic=true
  in_backlog atomic kill_leader
fi

# A stream that really has lost its events is told so.
eventually nats-client delete changes
eventually nats-client add changes 'gluster.>' num_replicas=3
start_worker
checkpoint
eventually read_events
[ "$(grep -c '"gap".*has lost events' "$LAB/events")" = 1 ]
