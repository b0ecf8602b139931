# shellcheck shell=bash
# The accidents of docs/undo.md, and a brick that leaves with its files.
whole_volume v 3
OPTIONS=(--keep 7d --max-delete 20% --metrics 9100)
workload projects create 200 && workload other create 50
started && in_sync
cp -a "$MIRROR/projects" "$LAB/good" && before=$(date +%s.%N)

rm -rf projects
echo goes on >other/new
eventually says 1 'brake: --max-delete 20%' on_state status
eventually test -s "$MIRROR/other/new"
says 1 'bricklog allow' on_state checkpoint --wait 5
[ "$(metric brake_engaged)" = 1 ]
kill_worker && start_worker
says 1 'bricklog allow' on_state checkpoint --wait 5
[ "$(find "$MIRROR/projects" -type f | wc -l)" -ge 140 ]
stop_worker
says 0 'removals are done' on_state allow
started && in_sync
# Straight back into the volume.
says 0 '204 names' bricklog restore "$MIRROR" projects --at "$before" --into restored
mv restored/projects . && rmdir restored
tree-diff "$LAB/good" projects
in_sync && before=$(date +%s.%N)

find projects -type f -exec sh -c 'for it; do echo locked >"$it" && mv "$it" "$it.locked"; done' - {} +
in_sync
bricklog restore "$MIRROR" projects --at "$before" --into "$LAB/unlocked"
tree-diff "$LAB/good" "$LAB/unlocked/projects"
[ "$(metric kept_files)" -ge 200 ]
stop_worker

# The rest takes no --keep.
anew papers && OPTIONS=()
cp -a "$LAB/good" "$MIRROR"
once --adopt
says 1 '203 names removed that no changelog accounts for' on_state status
says 0 'kept no changelog +d0/d1/f199' bricklog deleted "$MIRROR"
bricklog restore "$MIRROR" --deleted --into "$LAB/papers-back"
tree-diff "$LAB/good/d0" "$LAB/papers-back/d0"

started && outlast_records
cp -a "$MIRROR" "$LAB/whole" && before=$(date +%s)
quietly gluster --mode=script volume remove-brick v "lab:$LAB/bricks/v-2" force
quietly gluster volume rebalance v fix-layout start && migrated v
eventually says 0 '^2$' logged 'no changelog accounts for'
in_sync
bricklog restore "$MIRROR" --deleted --since "$before" --into "$LAB/left"
cp -a "$MIRROR/." "$LAB/left"
diff -r -x .bricklog "$LAB/whole" "$LAB/left"
