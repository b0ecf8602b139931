# shellcheck shell=bash
# To read a dispersed file, a client locks it. A brick makes a deletion wait for an ordinary client's
# lock, and never takes it up again if that client dies.
whole_volume v 3 disperse 3 redundancy 1
echo content >file
started
checkpoint
client=$(pgrep -P "$WORKER" glusterfs)
# The lock is kept for a second after the read.
read -r <"/proc/$client/root/run/bricklog/file"
kill -STOP "$client"
(rm file && touch "$LAB/removed") &
sleep 1
kill -KILL "$client"
eventually test -e "$LAB/removed"
in_sync
