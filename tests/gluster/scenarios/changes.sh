# shellcheck shell=bash
# Lists from a cursor keep a copy equal, on a tree that is older than its changelogs.
CHANGELOG=off volume v "$@"
bricks=("$LAB"/bricks/v-*) copy=$LAB/copy
list() { bricklog changes "${bricks[@]}" --cursor "$LAB/cursor" "$@"; }
apply() { "${BASH_SOURCE[0]%/*}/../apply_changes.py" "$PWD" "$copy"; }
same() { says 0 '^$' rsync -rlpogcni --delete ./ "$copy/"; }
rolled() { sleep 4.5; }

workload w random 300 1
mkdir -p old/lost/deep old/full/inside old/moved/below
echo 1 >old/lost/deep/file
echo 1 >old/moved/below/file
ln old/lost/deep/file old/second-name
# A rename that fails takes the directory's handle with it.
says 1 'not empty|File exists' mv -T old/lost old/full
set_option changelog.changelog on
rolled
mkdir "$copy"
list --full --commit | apply
same

for seed in 2 3; do
  workload w random 250 $seed
  echo $seed >>old/second-name
  rolled
  list >"$LAB/list"
  grep -x 'MODIFY old/lost/deep/file' "$LAB/list"
  apply <"$LAB/list"
  same
  bricklog changes --cursor "$LAB/cursor" --commit
done
says 0 'now at /old/lost/deep/file and /old/second-name' bricklog log old/lost/deep/file "${bricks[@]}"

mv old/moved old/$'new\nname'
rolled
list -0 >"$LAB/list"
[ "$(tar -c --null --no-recursion -T "$LAB/list" | tar -t | wc -l)" = 3 ]
rsync -a --from0 --files-from "$LAB/list" . "$copy"
rm -r "$copy/old/moved"
same
