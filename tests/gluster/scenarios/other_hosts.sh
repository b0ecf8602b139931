# shellcheck shell=bash
# The host in a secondary's address is lost. Arguments: the scheme.
gluster-lab peers 3 && over_ssh
whole_volume v 1
CHANGELOG=off gluster-lab cluster copy 1
quietly gluster volume set copy features.read-only on network.ping-timeout 5 server.tcp-user-timeout 5
TO=$1://peer2/copy
workload a create 20
started && in_sync
ip link set to-peer2 down
workload b create 20
on_state checkpoint --wait 240
stop_worker
workload c create 20
start_worker
on_state checkpoint --wait 240
equal
says 0 'reached by way of' cat "$LAB/worker.log"
