# shellcheck shell=bash
# A write to a shard that is older than the changelogs is a change of its file.
CHANGELOG=off volume v 2
bricks=("$LAB"/bricks/v-*)
set_option features.shard on features.shard-block-size 4MB
sleep 2
mkdir d
head -c 10M /dev/urandom >d/big
set_option changelog.changelog on
sleep 4
since=$(date +%s)
dd if=/dev/urandom of=d/big bs=4k count=1 seek=2304 conv=notrunc,fsync status=none
says 0 '^MODIFY d/big$' bricklog changes --since "$since" "${bricks[@]}"
says 0 'DATA +/d/big \(its shard ' bricklog log d/big "${bricks[@]}"
says 0 $'^NEW d\nNEW d/big$' bricklog changes --full "${bricks[@]}"
