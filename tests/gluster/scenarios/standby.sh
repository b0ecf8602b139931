# shellcheck shell=bash
# The active one of three standbys is killed, frozen and cut off in turn. Arguments: the scheme.
# TURNS says how often; the default is 3.
# Each runs in a network of its own, as on a host outside the cluster, so that it can be cut off alone.
cluster v 1
FRESH_NAMES=true TO=ssh://lab$MIRROR
[ "$1" = ssh ] || secondary "$1" 1
head -c 30000000 /dev/urandom >bulk
declare -A workers
launch() {
  ip netns exec "w$1" "$BRICKLOG" sync "${SOURCE[@]}" --to "$TO" --state "$LAB/state-$1" "${OPTIONS[@]}" --standby \
    --metrics 9100 2>>"$LAB/worker.log" &
  workers[$1]=$!
}
for it in 1 2 3; do
  ip netns add "w$it"
  ip link add "to-w$it" master hub up type veth peer name eth0 netns "w$it"
  ip -n "w$it" address add "10.9.0.1$it/24" dev eth0 && ip -n "w$it" link set eth0 up && ip -n "w$it" link set lo up
  launch $it
done
# find_active [OLD]: one worker other than OLD, and no second, is past its start and not paused.
find_active() {
  local it found=()
  for it in 1 2 3; do
    [ "$it" = "${1:-}" ] || ! says 0 healthy bricklog status --state "$LAB/state-$it" 2>/dev/null || found+=("$it")
  done
  [ ${#found[@]} = 1 ] && active=${found[0]} STATE=$LAB/state-${found[0]}
}
epoch() { sed -n 's/^epoch //p' "$MIRROR/.bricklog/owner"; }
has_changed_hands() { [ "$(epoch)" -gt "$1" ]; }
eventually find_active
outlast_records
bytes_read() { ip netns exec "w$active" curl -s --noproxy '*' 127.0.0.1:9100/metrics | sed -n 's/^bricklog_bytes_total //p'; }
start_writer
for ((turn = 0; turn < ${TURNS:-3}; turn++)); do
  old=$active before=$(epoch) began=$SECONDS
  case $((turn % 3)) in
  0) kill -KILL "${workers[$old]}" ;;
  1) kill -STOP "${workers[$old]}" ;;
  2) ip link set "to-w$old" down ;;
  esac
  eventually has_changed_hands "$before"
  echo "turn $turn: taken over after $((SECONDS - began)) s"
  [ $((SECONDS - began)) -le 60 ]
  case $((turn % 3)) in
  0) launch "$old" ;;
  1) kill -CONT "${workers[$old]}" ;;
  2) ip link set "to-w$old" up ;;
  esac
  eventually says 1 'paused: standby' bricklog status --state "$LAB/state-$old"
  eventually find_active "$old"
  [ "$(epoch)" = $((before + 1)) ]
  [ $turn != 0 ] || [ "$(bytes_read)" -lt 30000000 ]
done
stop_writer
in_sync
