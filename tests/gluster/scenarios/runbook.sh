# shellcheck shell=bash
# Runs the commands of docs/runbook.md, a block at a time, with both sites on this one host.
RUNBOOK=$(readlink -f "${BASH_SOURCE[0]%/*}/../../../docs/runbook.md")
whole_volume data 2 && secondary gluster+ssh 2 && gluster-lab sshd
bricklog() {
  [[ $1 == checkpoint || $1 == verify ]] || set -- "$@" --remote-command "$BRICKLOG"
  if [ "$1" = sync ]; then exec "$BRICKLOG" "$@" 2>>"$LAB/worker.log"; else "$BRICKLOG" "$@"; fi
}
blocks=0
next_block() {
  blocks=$((blocks + 1))
  eval "$(awk -v wanted=$blocks '/^```/ { inside = /sh$/; count += inside; next } inside && count == wanted' "$RUNBOOK" |
    sed -E "s/(ssh |:\/\/)(backup|primary)/\1lab/; s|/var/lib/bricklog\|/root|$LAB|g")"
  WORKER=$!
}
workload old fops 10
for _ in 1 2 3; do next_block; done
equal
next_block
(cd "$MIRROR" && sha256sum --quiet -c "$LAB/data.sha256")
grep -q '"equal": true' "$LAB/cutover.json"
echo unsent >unsent
next_block
workload "$MIRROR/new" create 20
eventually says 1 'paused: .*promoted' "$BRICKLOG" status --state "$LAB/data"
stop_worker
next_block
next_block
[ "$(cat "$LAB/unsent/unsent")" = unsent ]
next_block
stop_worker
workload again create 20
next_block
equal
[ "$(grep -c '^```sh' "$RUNBOOK")" = "$blocks" ]
