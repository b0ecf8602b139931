# shellcheck shell=bash
# Each option is set on the primary, and where it matters there, on the secondary too.
whole_volume v 2 replica 2
CHANGELOG=off gluster-lab volume copy 1
TO=gluster://lab/copy MIRROR=$LAB/mnt/copy
both() { set_option "$@" && VOLUME=copy set_option "$@"; }
quietly gluster volume set copy features.trash on
quietly gluster volume set copy features.trash-dir bin
once
quietly gluster volume set copy features.trash-dir .trashcan
started

# The mirror is exempt from the secondary's limit.
mkdir limited && in_sync
for name in v copy; do quietly gluster volume quota $name enable; done
quietly gluster volume quota v limit-usage /limited 100MB
quietly gluster volume quota copy limit-usage /limited 1MB
# Until the quota daemon is up, GlusterFS 11 refuses the write.
for number in 1 2 3; do eventually sh -c "head -c 2M /dev/urandom >limited/$number"; done
in_sync

# A file is sealed when it is first touched after its period. The copy must follow until then.
VOLUME=copy set_option features.worm-file-level on features.auto-commit-period 1
echo first >worm && in_sync && sleep 2
echo second >>worm && mv worm kept && in_sync
set_option features.worm-file-level on features.auto-commit-period 1
echo sealed >sealed && sleep 3
says 1 '' truncate -s 1 sealed
in_sync
both features.worm-file-level off
both features.worm on
echo new >under-worm
in_sync
both features.worm off

# A forced mode does not make the secondary seem to take no metadata.
stop_worker
VOLUME=copy set_option storage.force-create-mode 0644
started
[ "$(logged 'takes no')" = 0 ]
VOLUME=copy set_option storage.force-create-mode 0000 storage.create-mask 0700
sleep 1
echo x >masked && chmod 644 masked
eventually says 1 'masked: .*storage.create-mask' on_state failures
VOLUME=copy set_option storage.create-mask 0777
eventually on_state retry
in_sync

set_option changelog.changelog-dir "$LAB/elsewhere"
eventually says 1 'paused: .*changelog.changelog-dir' on_state status
touch unlogged
stop_worker
says 2 'changelog.changelog-dir' sync_ --once
quietly gluster --mode=script volume reset v changelog.changelog-dir
quietly gluster --mode=script volume stop v
quietly gluster volume start v
started
in_sync

# Each replica now has an mtime of its own, and a client can get either.
set_option features.ctime off
workload without-ctime create 20
checkpoint
diff -r -x .bricklog -x .trashcan . "$(privileged_mount copy)"
stop_worker

# What this release of GlusterFS can no longer make.
info=/var/lib/glusterd/vols/v/info
sed -i 's/^type=.*/type=1/' $info && says 2 'stripe volume' sync_ --once
sed -i 's/^type=.*/type=5/' $info && says 2 'tier volume' sync_ --once
