# shellcheck shell=bash
# Argument: for how many seconds. One volume has two mirrors. The first keeps what it destroys. It has a worker and a
# standby, and one of those is killed every few seconds. The second's worker is left alone, to show whether anything grows.
whole_volume v 6 replica 3
over_ssh
TO=ssh://lab$MIRROR OPTIONS+=(--keep 3m --standby)
end=$((SECONDS + $1))
"$BRICKLOG" sync "${SOURCE[@]}" --to "$LAB/steady" --state "$LAB/steady-state" 2>"$LAB/steady.log" &
steady_worker=$!

# Old folders go, so that the tree hardly grows. One file of each round stays, to show a loss at any time.
mkdir lasting
for ((round = 1; SECONDS < end; round++)); do
  echo $round | tee "$LAB/round" >"lasting/$round" || true
  workload "random$round" random 300 $round || true
  workload "fops$round" fops 10 $round || true
  rm -rf "random$((round - 3))" "fops$((round - 3))" || true
done 2>/dev/null &
writer=$!

for ((round = 1; SECONDS < end; round++)); do
  sleep 20
  if ((round == 2)); then
    quietly gluster --mode=script volume add-brick v lab:"$LAB"/bricks/v-{7,8,9} force
  elif ((round % 2)); then
    echo $((RANDOM % 6 + 1)) >"$LAB/stale"
    kill_brick "$(<"$LAB/stale")" && sleep 10 && start_bricks && sleep 5 && heal
    continue
  fi
  gluster volume rebalance v start force &>/dev/null || true
done &
disturber=$!

kills=0 workers=()
launch() { STATE=$LAB/state-$1 && mkdir -p "$STATE" && start_worker && workers[$1]=$WORKER; }
# Files go while they are counted. The journal of removals is left out, since it is meant to grow until it has 64 MiB.
kib() { { du -skc --exclude 'removals-*' "$1" 2>/dev/null || true; } | tail -n 1 | cut -f1; }
launch 0 && launch 1
while ((SECONDS < end)); do
  sleep $((RANDOM % 6 + 2))
  it=$((RANDOM % 2))
  WORKER=${workers[it]} && kill_worker
  # Back at once, it can go on from its own state. Later, it finds that the other has taken over.
  ((RANDOM % 4)) || sleep 4
  launch $it
  kills=$((kills + 1))
  echo "$(sed -n 's/^RssAnon:\s*\([0-9]*\).*/\1/p' /proc/$steady_worker/status) $(find /proc/$steady_worker/fd -type l 2>/dev/null | wc -l)" \
    "$(kib "$LAB/steady-state") $(kib "$MIRROR/.bricklog/undo")" >>"$LAB/samples"
done
wait $writer $disturber
eventually sh -c '! gluster volume status v tasks | grep "in progress"'
heal
# A removal that meets an outage can leave names on some bricks only, which a client cannot list, or cannot open, or cannot
# remove. An old folder that is left in that way is emptied, by a client as far as it can and then by hand. A client then
# removes the folder itself, so no mirror may have it.
left_of() { find "$LAB"/bricks/v-*/"$1" -mindepth 1 2>/dev/null | sed "s|^$LAB/bricks/[^/]*/||" | sort -ru || true; }
for round in $(seq $(($(<"$LAB/round") - 3))); do
  for folder in {random,fops}"$round"; do
    left_of "$folder" | xargs -r rm -rf 2>/dev/null || true
    rm -rf "$LAB"/bricks/v-*/"$folder"/*
    [ ! -e "$folder" ] || rmdir "$folder"
    rm -rf "$LAB"/bricks/v-*/"$folder"
  done
done
STALE_BRICK=$(<"$LAB/stale")
WORKER=${workers[1 - it]} && kill_worker
is_active() { [[ $(on_state status --json || true) == *'"paused": null'* ]]; }
eventually is_active
for folder in "$STATE" "$LAB/steady-state"; do eventually bricklog retry --state "$folder"; done
in_sync
MIRROR=$LAB/steady STATE=$LAB/steady-state in_sync

bricklog restore "$MIRROR" --at '2m ago' --into "$LAB/restored"
echo "$kills kills, $(sed -n 's/^epoch //p' "$MIRROR/.bricklog/owner") epochs. Medians of the second quarter and of the last:"
python3 - "$LAB/samples" <<'PY'
import statistics, sys
columns = zip(*(map(int, line.split()) for line in open(sys.argv[1])), strict=True)
names = ["memory, KiB", "descriptors", "state, KiB", "kept, KiB"]
is_flat = True
for name, column in zip(names, columns, strict=True):
    quarter = len(column) // 4
    early, late = statistics.median(column[quarter:2 * quarter]), statistics.median(column[-quarter:])
    print(f"  {name}: {early:.0f}, {late:.0f}")
    is_flat &= late <= 1.5 * early
sys.exit(not is_flat)
PY
