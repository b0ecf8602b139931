# shellcheck shell=bash
whole_volume v 2
workload old fops 5
manifest=$CARGO_MANIFEST_DIR/Cargo.toml
# Some build scripts watch these, and everything above them would be built again.
unset "${!CARGO_PKG_@}" "${!CARGO_MANIFEST_@}" OUT_DIR
example() { cargo run --offline --quiet --manifest-path "$manifest" --example "$1" -- "${@:2}"; }
says 0 'is durable.*is durable' example embedded_worker lab:v "$MIRROR" "$STATE" 2
equal
no_mount_process
says 0 ' 0 differences' on_state verify
says 0 '[0-9a-f]{8}-' example busiest_directories "$LAB"/bricks/v-{1,2}
