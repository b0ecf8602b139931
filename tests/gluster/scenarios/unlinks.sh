# shellcheck shell=bash
# A rebalance logs UNLINK for live names, and no list deletes them.
volume v 3
bricks=("$LAB"/bricks/v-{1..3})
workload . fops 4
# So that the brick that leaves is sure to have files that can be moved.
workload plain create 60
sleep 3
since=$(date +%s)
quietly gluster --mode=script volume remove-brick v "lab:${bricks[0]}" start
migrated v
sleep 3
says 0 UNLINK bricklog dump --since "$since" "${bricks[@]}"
says 0 '^$' bricklog changes -N --since "$since" "${bricks[@]}"
diff <(bricklog changes --full "${bricks[@]}" | sort) <(find . -mindepth 1 -printf 'NEW %P\n' | sort)
