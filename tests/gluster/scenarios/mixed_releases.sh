# shellcheck shell=bash
# Hosts are upgraded one at a time. Arguments: the binary of the first release.
RELEASED=$1
gluster-lab peers 2
quietly gluster --mode=script volume create v {lab,peer2}":$LAB/bricks/v" force
quietly gluster volume set v changelog.changelog on changelog.rollover-time 2
quietly gluster volume start v
VOLUME=v SOURCE=(--volume v) MIRROR=$LAB/far TO=ssh://peer2$LAB/far current=$BRICKLOG
cd "$(privileged_mount v)" || exit
touch program{1..8}
for name in program*; do setcap cap_net_raw+ep "$name"; done

# One state and one mirror go through each stage of an upgrade: the worker's binary, and the far one.
stage() {
  BRICKLOG=$1 OPTIONS=(--remote-command "$2")
  workload "stage$((++stages))" fops 2
  head -c 1000000 /dev/urandom >>large
  started && in_sync && stop_worker
  says 0 ' 0 differences' on_state verify
}
stages=0
stage "$RELEASED" "$RELEASED"
stage "$RELEASED" "$current"
stage "$current" "$RELEASED"
says 0 'peer2:.*earlier bricklog' cat "$LAB/worker.log"
says 2 'earlier bricklog' bricklog deleted gluster+ssh://peer2/v --remote-command "$RELEASED"
stage "$current" "$current"
[ "$(getcap "$MIRROR"/program* | wc -l)" = 8 ]
stage "$RELEASED" "$current"

# What the old host does not tell of is not removed from a mirror that has it.
MIRROR=$LAB/near STATE=$LAB/near-state TO='' BRICKLOG=$current OPTIONS=(--remote-command "$current")
setfattr -n security.NTACL -v samba program*
once
OPTIONS=(--remote-command "$RELEASED")
chmod 700 program*
once
[ "$(getfattr --absolute-names -n security.NTACL "$MIRROR"/program* | grep -c samba)" = 8 ]
