# shellcheck shell=bash
# The README's own commands, on replica 3 across three hosts. Its paths lead into this lab.
gluster-lab peers 3
quietly gluster --mode=script volume create data replica 3 {lab,peer2,peer3}":$LAB/bricks/data" force
quietly gluster volume set data changelog.rollover-time 2 storage.health-check-interval 0
quietly gluster volume start data
mkdir "$LAB/mnt/data" && mount -t glusterfs -o acl lab:/data "$LAB/mnt/data"
VOLUME=data MIRROR=$LAB/backup/data STATE=$LAB/var/lib/bricklog/data
workload "$LAB/mnt/data/before" fops 3
sed -i "s|^|command=\"$BRICKLOG serve\" |" ~/.ssh/authorized_keys

commands=$(sed -n '/^## Mirror a volume/,/^## /{/^```sh/,/^```$/{/^```/!p}}' "${BASH_SOURCE[0]%/*}/../../../README.md")
[[ $commands == *'bricklog sync'*'bricklog checkpoint'* ]]
eval "${commands// \// $LAB/}" 2>>"$LAB/worker.log"
equal
workload "$LAB/mnt/data/after" random 200
in_sync
says 0 ' 0 differences' on_state verify
