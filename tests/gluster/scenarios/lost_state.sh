# shellcheck shell=bash
whole_volume v 2
OPTIONS=(--metrics 9100)
head -c 30000000 /dev/urandom >bulk
mkdir one two && echo 1 >one/version && echo 2 >two/version && touch -r one/version two/version
echo old | tee sly >tampered
started && outlast_records && stop_worker

# Neither a size nor an mtime tells of any of these.
mv one three && mv two one && mv three two
touch -r sly "$LAB/time" && echo new >sly && touch -r "$LAB/time" sly
sleep 1 && echo bad >"$MIRROR/tampered" && touch -r tampered "$MIRROR/tampered"
sleep 4
STATE=$LAB/new-state OPTIONS+=(--adopt)
start_worker
in_sync
[ "$(metric bytes_total)" -lt 1000 ]
