# shellcheck shell=bash
# The example indexer and `replay --cursor` see each name once, through kills and real rollovers.
volume v 2
bricks=("$LAB"/bricks/v-{1,2})
manifest=$CARGO_MANIFEST_DIR/Cargo.toml
# Some build scripts watch these, and everything above them would be built again.
unset "${!CARGO_PKG_@}" "${!CARGO_MANIFEST_@}" OUT_DIR
cargo build --offline --quiet --manifest-path "$manifest" --example indexer
indexer=${BRICKLOG%/*}/examples/indexer
mkdir d
for number in $(seq 1500); do echo "$number" >"d/$number" && sleep 0.005; done &
writer=$!
while kill -0 $writer 2>/dev/null; do
  says 137 '' timeout -s KILL "0.$((RANDOM % 9 + 1))" "$indexer" "$LAB/index" --follow "${bricks[@]}"
  bricklog replay --paths --cursor "$LAB/cursor" "${bricks[@]}" >>"$LAB/printed" 2>/dev/null
done
wait $writer
quietly "$indexer" "$LAB/index" "${bricks[@]}"
bricklog replay --paths --cursor "$LAB/cursor" "${bricks[@]}" >>"$LAB/printed"
seq -f /d/%g 1500 | sort >"$LAB/names"
awk '$1 == "CREATE" { print $3 }' "$LAB/index" | sort | cmp - "$LAB/names"
awk '$3 == "CREATE" { print $5 }' "$LAB/printed" | sort | cmp - "$LAB/names"

# A command for each operation keeps a copy.
mkdir "$MIRROR" && mv d e && rm e/7
sleep 5
bricklog replay --closed --exec-jobs 4 "${bricks[@]}" --exec "cd $MIRROR"' && case $BRICKLOG_OP in
  MKDIR) mkdir -p ".$BRICKLOG_PATH" ;;
  RENAME) mv ".$BRICKLOG_OLD_PATH" ".$BRICKLOG_PATH" ;;
  DATA) cp "$OLDPWD$BRICKLOG_PATH" ".$BRICKLOG_PATH" ;;
esac'
diff -r e "$MIRROR/e"
