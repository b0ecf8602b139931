# shellcheck shell=bash
whole_volume v 2
workload old fops 5
example() { cargo run --offline --quiet --manifest-path "$CARGO_MANIFEST_DIR/Cargo.toml" --example "$1" -- "${@:2}"; }
says 0 'is durable.*is durable' example embedded_worker lab:v "$MIRROR" "$STATE" 2
equal
no_mount_process
says 0 ' 0 differences' on_state verify
says 0 '[0-9a-f]{8}-' example busiest_directories "$LAB"/bricks/v-{1,2}
