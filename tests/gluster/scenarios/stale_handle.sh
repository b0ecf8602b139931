# shellcheck shell=bash
# A heal can leave one replica with the handle of a removed file, which claims no name and which no client
# can open. The log says that the file was written to. The bricks are put into that state by hand.
whole_volume v 3 replica 3
echo one >file
started && in_sync && stop_worker
echo two >>file && mv file renamed && sleep 3
ln "$LAB/bricks/v-1/renamed" "$LAB/bricks/v-1/.glusterfs/left-behind"
for brick in "$LAB"/bricks/v-[123]; do
  [ "$brick" = "$LAB/bricks/v-1" ] || rm "$(handle "$brick" renamed)"
  getfattr --absolute-names -m gfid2path "$brick/renamed" | grep ^trusted | xargs -I{} setfattr -x {} "$brick/renamed"
  rm "$brick/renamed"
done
start_worker
in_sync
[ -z "$(ls "$MIRROR/.bricklog/holding")" ]
