# shellcheck shell=bash
CHANGELOG=off volume off 1
volume replica 3 replica 3
volume other 1
volume v 3
touch file
bricks=$LAB/bricks
mkdir "$LAB/empty" "$LAB/full" && touch "$LAB/full/precious"

refused() { says 2 "$1" bricklog sync --once "${@:2}"; }
fresh=(--to "$LAB/new" --state "$LAB/new-state")
refused 'not the whole|give the whole' --brick "$bricks/v-1" --brick "$bricks/v-2" "${fresh[@]}"
refused 'given twice' "${SOURCE[@]}" --brick "$bricks/v-1/." "${fresh[@]}"
refused 'another volume' "${SOURCE[@]}" --brick "$bricks/other-1" "${fresh[@]}"
refused 'empty.*mounted' --brick "$LAB/empty" "${fresh[@]}"
refused 'not a brick' --brick "$LAB/full" "${fresh[@]}"
refused 'No such file' --brick "$LAB/nowhere" "${fresh[@]}"
refused 'gluster volume set off changelog.changelog on' --brick "$bricks/off-1" "${fresh[@]}"
refused 'replicated.*--volume replica' --brick "$bricks/replica-1" "${fresh[@]}"
refused 'gluster volume set off changelog.changelog on' --volume off "${fresh[@]}"
refused 'no volume nope: it has off, other' --volume nope "${fresh[@]}"
refused 'cannot be the name of a volume' --volume ../v "${fresh[@]}"
refused 'cannot be used with' --volume v "${SOURCE[@]}" "${fresh[@]}"
refused 'inside the destination' --volume v --to "$bricks" --state "$LAB/new-state" --adopt
refused 'state lies on the volume itself' --volume v --to "$LAB/new" --state "$LAB/mnt/v/state"
refused 'inside the brick' "${SOURCE[@]}" --to "$bricks/other-1/copy" --state "$LAB/new-state"
ln -s "$bricks/v-2" "$LAB/link"
refused 'inside the brick' "${SOURCE[@]}" --to "$LAB/link/copy" --state "$LAB/new-state"
refused 'on the volume itself' "${SOURCE[@]}" --to "$LAB/mnt/v/copy" --state "$LAB/new-state"
refused 'inside the destination' "${SOURCE[@]}" --to "$bricks" --state "$LAB/new-state" --adopt
refused 'inside the destination' "${SOURCE[@]}" --to "$LAB/new" --state "$LAB/new/state"
refused 'not empty.*--adopt' "${SOURCE[@]}" --to "$LAB/full" --state "$LAB/new-state"
refused 'exclude' "${SOURCE[@]}" "${fresh[@]}" --exclude '[a'
# Without glusterd's word, the bricks' hash ranges tell.
mount -t tmpfs tmpfs /var/lib/glusterd/vols
refused 'not the whole volume' --brick "$bricks/v-1" --brick "$bricks/v-2" "${fresh[@]}"
umount /var/lib/glusterd/vols
[ ! -e "$LAB/new" ]
[ ! -e "$LAB/new-state" ]
[ "$(ls -A "$LAB/full")" = precious ]

once
before=$(fingerprint)
refused 'mirror of another volume' --brick "$bricks/other-1" --to "$MIRROR" --state "$LAB/new-state" --adopt
refused 'state is of another volume' --brick "$bricks/other-1" --to "$LAB/new" --state "$STATE"
refused 'mounted' "${SOURCE[@]}" --to "$LAB/empty" --state "$STATE"
[ "$(fingerprint)" = "$before" ]
says 2 'no state is there' bricklog status --state "$LAB/empty"
echo mine >"$LAB/full/status"
refused 'would be overwritten' "${SOURCE[@]}" --to "$LAB/new" --state "$LAB/full"

# Another volume's brick in the destination is left alone.
mkdir "$LAB/shared"
quietly gluster volume create guest "lab:$LAB/shared/brick" force
touch "$LAB/shared/brick/precious"
says 1 'GlusterFS brick' bricklog sync --once "${SOURCE[@]}" --to "$LAB/shared" --state "$LAB/shared-state" --adopt
[ -e "$LAB/shared/brick/precious" ] && [ -e "$LAB/shared/file" ] || exit 1

quietly gluster --mode=script volume stop v
set_option changelog.changelog off
quietly gluster volume start v
says 2 'changelog is off' sync_ --once
