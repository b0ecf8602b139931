# shellcheck shell=bash
# As systemd runs it: readiness, the watchdog, SIGHUP, and the progress of a slow first sync.
whole_volume v 1
gluster-lab sshd
workload small create 100
for it in $(seq 20); do head -c 3M /dev/urandom >"file$it"; done
config=$LAB/v.toml
configure() {
  printf '%s\n' 'volume = "v"' "to = \"ssh://lab$MIRROR\"" 'state = "state"' "remote-command = \"$BRICKLOG\"" 'metrics = 9100' "$@" >"$config"
}
python3 -uc 'import socket, sys
systemd = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
systemd.bind(sys.argv[1])
while True: print(systemd.recv(99).decode().strip())' /run/notify >"$LAB/notified" &
eventually test -S /run/notify
configure 'bwlimit = "200K"' 'jobs = 1'
NOTIFY_SOCKET=/run/notify "$BRICKLOG" sync --config "$config" 2>>"$LAB/worker.log" &
WORKER=$!
eventually says 0 '^READY=1.WATCHDOG=1' cat "$LAB/notified"
eventually says 1 'no checkpoint is complete yet.first sync: [0-9]+ names and .* MiB/s, about .* left' bricklog status --config "$config"
says 1 '"job": "first sync"' bricklog status --config "$config" --json
[ "$(metric 'progress_seconds_left{job_kind="first sync"}')" -gt 0 ]
sleep 30
eventually says 0 'first sync: .* left' cat "$LAB/worker.log"

configure 'bwlimit = "fast"'
kill -HUP $WORKER
eventually says 0 'stay as they were.*line 6' cat "$LAB/worker.log"
says 1 '' on_state checkpoint
# At the old rate, this would take two more minutes.
configure 'jobs = 3' 'exclude = ["small"]'
kill -HUP $WORKER
bricklog checkpoint --config "$config" --wait 45
says 0 'jobs 3, bwlimit off.*needs a restart' cat "$LAB/worker.log"
equal
says 0 'up to date as of .* ago' bricklog status --config "$config"
for command in failures retry verify allow; do bricklog $command --config "$config"; done

pings() { grep -c WATCHDOG "$LAB/notified"; }
has_pinged() { [ "$(pings)" -gt "$1" ]; }
eventually has_pinged $(($(pings) + 2))
stop_worker
echo more >file1 && rm file2
says 0 'brought up to date, .* read, 1 name removed' bricklog sync --config "$config" --once

# At a terminal, it is a bar.
anew second && configure 'bwlimit = "8M"'
says 0 'first sync: .*\[=+>? *\] +[0-9]+%' script -qec "stty cols 120; TERM=xterm $BRICKLOG sync --config $config --state $STATE --once" /dev/null
