# shellcheck shell=bash
# Where glusterfind is right, `changes` prints the same lines.
volume v 1
brick=$LAB/bricks/v-1
set_option storage.build-pgfid on changelog.capture-del-path on
sleep 2
mkdir d gone
touch d/{edited,moved,removed,linked} gone/file
ln d/linked d/twin
sleep 4
since=$(date +%s)
sleep 2
mkdir 'new dir'
echo x >'new dir/100%'
echo x | tee -a d/edited >>d/linked
mv d/moved 'd/is moved'
rm -r d/removed gone
sleep 4
until=$(date +%s)
sleep 3
compare() {
  quietly glusterfind query v "$LAB/theirs" "$@"
  [ -s "$LAB/theirs" ]
  diff <(sort "$LAB/theirs") <(bricklog changes "$brick" "$@" | sort)
}
compare --since-time "$since" --end-time "$until"
compare --since-time "$since" --end-time "$until" -N --output-prefix '/m nt' --field-separator '|'
compare --full --no-encode
