# shellcheck shell=bash
# One host's `serve` stops answering. The other two replicas are enough, also once its link has broken.
cluster v 2
printf '#!/bin/sh\necho $$ >>"%s/serve.$(uname -n)"\n[ ! -e "%s/frozen.$(uname -n)" ] || exec sleep 60\nexec "%s" "$@"\n' \
  "$LAB" "$LAB" "$BRICKLOG" | install /dev/stdin "$LAB/serve"
OPTIONS=(--remote-command "$LAB/serve")
workload old fops 3
started
checkpoint
touch "$LAB/frozen.peer3"
stopped=$(tail -n 1 "$LAB/serve.peer3")
kill -STOP "$stopped"
workload new random 100
rm -r old
in_sync
# That was before the link's silence had ended it.
says 0 'peer3:.* is slow to answer' cat "$LAB/worker.log"
[ "$(logged 'out of reach')" = 0 ]

eventually says 1 'silent: peer3:.*out of reach' on_state status
workload later random 100
in_sync
[ "$(logged 'paused|parked')" = 0 ]

rm "$LAB/frozen.peer3"
kill -CONT "$stopped"
eventually says 0 healthy on_state status
workload last random 100
in_sync
[ "$(logged comparing)" = 0 ]
