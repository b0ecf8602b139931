# shellcheck shell=bash
# A sharded volume logs some renames with a nil GFID for the new parent.
whole_volume v 2
set_option features.shard on
umount -l "$LAB/mnt/v" && mount -t glusterfs -o acl lab:/v "$LAB/mnt/v" && cd "$LAB/mnt/v" || exit
bricks=("$LAB"/bricks/v-*) copy=$LAB/copy
# replace FOLDER: so many that some of the two names lie on different bricks.
replace() {
  for number in $(seq 20); do mv "from/$1$number" "$1/$number"; done
  bricklog dump "${bricks[@]}" >"$LAB/dump"
  (($(grep -c -- '-> 0*-0000-0000-0000-0*/' "$LAB/dump") > ${seen:-0}))
  seen=$(grep -c -- '-> 0*-0000-0000-0000-0*/' "$LAB/dump")
}
apply() {
  sleep 4.5
  bricklog changes "${bricks[@]}" --cursor "$LAB/cursor" --commit >"$LAB/list"
  says 1 '^$' grep gfid "$LAB/list"
  "${BASH_SOURCE[0]%/*}/../apply_changes.py" "$PWD" "$copy" <"$LAB/list"
}
publish() { TO=jsonl:$LAB/events STATE=$LAB/stream once; }

mkdir "$copy" from a b c
for number in $(seq 20); do
  for folder in a b c; do echo old >"$folder/$number" && echo "$folder" >"from/$folder$number"; done
done
started
apply
publish
replace a
replace b
in_sync
apply
diff -r . "$copy"
publish
check-events "$LAB/events" .
[ "$(logged comparing)" = 0 ]

# Now nothing but a search tells where the files have gone.
set_option storage.gfid2path off
sleep 1
replace c
in_sync
