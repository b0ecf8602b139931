# shellcheck shell=bash
# Arguments: the number of bricks, and the options of `volume create`.
whole_volume v "$@"
workload stays create 30
started
in_sync
start_watcher stays
# Each mishap meets a writer, and ends in an equal mirror.
through() {
  start_writer
  sleep 1
  "$@"
  sleep 1
  stop_writer
  heal
  in_sync
}

restart_brick() { STALE_BRICK=3 && kill_brick $STALE_BRICK && sleep 1 && start_bricks && sleep 3; }
off_and_on() { set_option changelog.changelog off && sleep 2 && set_option changelog.changelog on; }
quick_rollovers() { for count in $(seq 8 15); do set_option performance.io-thread-count "$count"; done; }
delete_unread() {
  kill -STOP "$WORKER"
  sleep 6
  find "$LAB"/bricks/v-*/.glusterfs/changelogs -name 'CHANGELOG.*' -delete
  kill -CONT "$WORKER"
}
kill_mount() { kill -KILL "$(pgrep -P "$WORKER" glusterfs)"; }
restart_glusterd() {
  kill -KILL "$(cat /run/glusterd.pid)"
  sleep 2
  kill_mount
  sleep 2
  glusterd -p /run/glusterd.pid
  eventually gluster volume status v
}

through restart_brick
through off_and_on
through quick_rollovers
through delete_unread
through set_option changelog.encoding binary
through kill_mount
through restart_glusterd
stop_watcher
stop_worker
no_mount_process
