# shellcheck shell=bash
gluster-lab sshd
CHANGELOG=off gluster-lab volume near 2
CHANGELOG=off gluster-lab volume far 3 replica 3
quietly gluster volume set far features.read-only on
says 0 '1 passed' "$TESTS" --ignored volumes_and_ssh_conform
