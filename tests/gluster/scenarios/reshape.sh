# shellcheck shell=bash
# Argument: the number of replicas. The worker runs throughout.
replicas=$1 layout=()
((replicas == 1)) || layout=(replica "$replicas")
whole_volume v $((2 * replicas)) "${layout[@]}"
# The bricks of the set with this number, from 0.
bricks_of() {
  seq -f "lab:$LAB/bricks/v-%g" $(($1 * replicas + 1)) $((($1 + 1) * replicas)) | sed "s/v-$STALE_BRICK\$/v-new/"
}
change() {
  local bricks
  mapfile -t bricks < <(bricks_of "$2")
  gluster --mode=script volume "$1" v "${bricks[@]}" "$3"
}
workload stays fops 8
head -c 20000000 /dev/urandom >stays/large
started
in_sync
start_watcher stays
start_writer

change add-brick 2 force
eventually says 0 'v-3.*healthy' on_state status
quietly gluster volume rebalance v start force
migrated v
checkpoint

change remove-brick 0 start
await_migration v
stop_writer
finish_removal v change remove-brick 0
in_sync
[ "$(logged 'v-1[ :].*has left the volume')" -ge 1 ]

# After the migration, and in the set that leaves next: one badly healed directory stops any migration.
if ((replicas > 1)); then
  comparisons=$(logged comparing)
  start_writer
  STALE_BRICK=$((3 * replicas))
  quietly gluster volume replace-brick v "lab:$LAB/bricks/v-"{$STALE_BRICK,new} commit force
  eventually says 0 v-new on_state status
  checkpoint
  stop_writer
  heal
  # GlusterFS 11 can heal a directory with an mtime of garbage, which clients then see for a time.
  [[ $(glusterfs --version) == 'glusterfs 10.'* ]] || find . -type d -exec touch -c {} + || true
  in_sync
  [ "$(logged comparing)" = "$comparisons" ]
fi
stop_watcher

# A brick that leaves unread takes its files with it, and no record says so. Two sets must stay: with
# one, the mount shows the link files to the lost set as empty files.
change add-brick 3 force
eventually says 0 "v-$((4 * replicas)) " on_state status
stop_worker
workload late create 50
change remove-brick 2 force
STALE_BRICK=''
mv "$LAB/bricks/v-$((2 * replicas + 1))" "$LAB/bricks/gone"
start_worker
# Until the layout is mended, the mount leaves out directories that are there.
quietly gluster volume rebalance v fix-layout start
migrated v
in_sync
[ "$(logged 'cannot be drained')" -ge 1 ]
