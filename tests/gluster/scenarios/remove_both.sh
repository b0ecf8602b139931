# shellcheck shell=bash
# Red Hat bug 1569934, at a small size.
whole_volume v 9 replica 3
secondary gluster+ssh 9 replica 3
over_ssh
# remove VOLUME STEP: its last subvolume.
remove() { gluster --mode=script volume remove-brick "$1" "lab:$LAB/bricks/$1-"{7,8,9} "$2"; }
started
workload . fops 25 &
writer=$!
eventually test -e "$MIRROR/d0/d0/f0-20" -o -e "$MIRROR/d0/d0/h2-20"
quietly remove copy start
sleep 2
quietly remove v start
# GlusterFS can refuse to rename a file that it is moving, which ends the workload.
wait $writer || true
for name in copy v; do finish_removal $name remove $name; done
in_sync
says 0 '0 items parked' on_state failures
stop_worker
