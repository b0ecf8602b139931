# shellcheck shell=bash
# A mount's process stops answering. The status says so, the worker mounts anew, and SIGTERM works.
# $1 is whose mount it is: the primary's, a secondary's, or that of `serve` at the far end.
if [ "$1" = primary ]; then
  # Only the mount can read a dispersed file.
  whole_volume v 3 disperse 3 redundancy 1
  hung=v end=source
else
  [ "$1" = gluster ] || over_ssh
  secondary "$1" 1
  volume v 1
  hung=copy end=destination
fi
client() { pgrep -f "volfile-id=$hung .*/run/bricklog"; }
echo one >first
started
checkpoint

frozen=$(client)
kill -STOP "$frozen"
echo two >second
# A write gets a minute before the status shows it, and by then the mount may have been ended.
eventually says 1 "paused: the $end has not answered .[a-z_]+. for [0-9]+ s" on_state status || [ $end = destination ]
was_ended() { grep "paused: .*the mount of $hung did not answer for 60 s" "$LAB/worker.log"; }
eventually was_ended || eventually was_ended
in_sync
eventually says 0 healthy on_state status
[ "$(client)" != "$frozen" ]

kill -STOP "$(client)"
echo three >third
sleep 5
kill -TERM "$WORKER"
asked=$SECONDS code=0
wait "$WORKER" || code=$?
[ $((SECONDS - asked)) -le 30 ]
[ $code = 1 ]
[ "$(logged 'as safe as a crash')" = 1 ]
eventually no_mount_process

started
in_sync
