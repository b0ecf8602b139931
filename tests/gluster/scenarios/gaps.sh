# shellcheck shell=bash
volume v 2
logs=$LAB/bricks/v-1/.glusterfs/changelogs
workload . create 200
echo aaaa >same && touch -d 2020-01-01 same
once
untouched=$(fingerprint "$MIRROR/d0")
seed=0
change() {
  seed=$((seed + 1))
  workload random random 150 $seed
  echo "$seed$seed$seed$seed" >same && touch -d 2020-01-01 same
}

started
set_option changelog.changelog off
change
says 1 'not complete' on_state checkpoint --wait 3
set_option changelog.changelog on
in_sync
stop_worker

# Rollovers within one second overwrite a file.
change &
for count in 1 2 3 4 5 6 7 8; do set_option performance.io-thread-count $((8 + count)); done
wait $!
once
equal

# Switched on again while the volume is stopped, it starts no new index.
set_option changelog.changelog off
change
quietly gluster --mode=script volume stop v
set_option changelog.changelog on
sleep 5
quietly gluster volume start v
eventually touch {1..9}
sleep 3
once
equal

# The file that HTIME omits.
change
kill_brick 1
start_bricks
eventually touch {1..9}
once
equal

change && sleep 3
find "$logs" -name 'CHANGELOG.*' -delete
once
equal

change && sleep 3
for file in $(find "$logs" -name 'CHANGELOG.*' | sort); do
  dd if=/dev/zero of="$file" bs=1 seek=60 count=4000 conv=notrunc status=none
done
once
equal

set_option changelog.encoding binary
change
once
equal

# Names that no brick would log must lead nowhere.
touch "$LAB/outside"
set_option changelog.encoding ascii
root=00000000-0000-0000-0000-000000000001 other=7da3cd42-72a4-46a8-ad87-604a2b9f76a0
sleep 3
for name in ../outside .. .bricklog .glusterfs; do
  printf 'E%s\0005\000%s/%s\000\000\000' $other $root $name >>"$(find "$logs" -name 'CHANGELOG.*' | sort | tail -n 1)"
  printf 'E%s\0005\000%s/%s\000\000\000' $other $root $name >>"$logs/CHANGELOG"
done
once
equal
[ -e "$LAB/outside" ]
[ -e "$MIRROR/.bricklog/owner" ]
[ "$(fingerprint "$MIRROR/d0")" = "$untouched" ]
says 0 'changelog was off.*restarted.*missing.*damage' cat "$LAB/worker.log"
