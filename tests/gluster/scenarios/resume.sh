# shellcheck shell=bash
# A worker that is killed in its first walk, or in a backlog, copies nothing twice.
volume v 1
copies() { find "$MIRROR/$1" -type f -printf '%P %i %B@\n' 2>/dev/null | sort; }
for folder in walked logged; do
  workload $folder create 2000
  sleep 3
  start_worker
  until [ -e "$MIRROR/$folder/d0/d0/f9" ]; do :; done
  kill_worker
  copies $folder >"$LAB/before"
  once
  equal
  [ -s "$LAB/before" ]
  [ -z "$(copies $folder | comm -13 - "$LAB/before")" ]
done
says 0 ' 0 records read' sync_ --once

# Only what has changed is looked at.
rm "$MIRROR/walked/d0/d0/f1"
touch new
once
says 1 "missing b'walked/d0/d0/f1'" equal
