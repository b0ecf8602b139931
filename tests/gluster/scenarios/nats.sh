# shellcheck shell=bash
whole_volume v 2
export NATS_USER=lab NATS_PASSWORD=hush-hush
start_nats() {
  nats-server -a 127.0.0.1 -js -sd "$LAB/nats" --user $NATS_USER --pass $NATS_PASSWORD &>>"$LAB/nats.log" &
  SERVER=$!
}
# The server renames its files while they are counted.
stored() { du -sb "$LAB/nats" 2>/dev/null | cut -f1 || true; }
TO=nats://lab:hush-hush@127.0.0.1:4222/gluster.v
start_nats
eventually nats-client add other other
says 2 'no stream stores this subject' sync_ --once
TO=nats://lab:wrong@127.0.0.1/gluster.v says 2 'refuses the credentials' sync_ --once
nats-client add changes 'gluster.>'
kill_server
says 1 'cannot be reached' sync_ --from-now
start_worker
eventually says 1 'cannot be reached' on_state status
start_nats

# Each round of kills meets a backlog of thousands of events, and the last shares the stream.
for round in 1 2 3; do
  workload "w$round" create 700
  sleep 3
  kill_worker
  workload "x$round" create 1200
  sleep 3
  ((round < 3)) || { nats-client noise gluster.noise 2>/dev/null & noise=$!; }
  size=$(stored)
  start_worker
  until (($(stored) > size + 200000)); do :; done
  case $round in
  1) kill_server && eventually says 1 paused on_state status && start_nats ;;
  2) kill_worker && start_worker ;;
  3) checkpoint && kill "$noise" ;;
  esac
  checkpoint
done
# After this, the server gives another time of creation for the same stream. That is no gap.
kill_server && start_nats
eventually nats-client set changes 'description="changed"'
kill_server && start_nats
eventually nats-client count changes
checkpoint
nats-client read changes gluster.v >"$LAB/events"
check-events "$LAB/events" .
no_secret

# A stream that has lost what it had acknowledged is told so.
nats-client delete changes
eventually says 1 paused on_state status
nats-client add changes 'gluster.>'
eventually sh -c 'nats-client read changes gluster.v | grep "\"gap\".*has lost events"'
says 2 'no tree to compare' on_state verify
