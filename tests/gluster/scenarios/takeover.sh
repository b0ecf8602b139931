# shellcheck shell=bash
CHANGELOG=off whole_volume v 1
CHANGELOG=off gluster-lab volume copy 1
TO=gluster+ssh://lab/copy MIRROR=$LAB/mnt/copy OPTIONS=(--resume-georep)
gluster-lab georep v copy
over_ssh
georep() { gluster --mode=script volume geo-replication v lab::copy "$@"; }
stime() { getfattr --absolute-names -d -m '\.stime$' -e hex "$LAB/bricks/v-1" | sed -n 's/.*=\(0x.\{8\}\).*/\1/p'; }
has_passed() { (($(stime) > $1)); }
# gsyncd moves its mark only for a changelog that has a record.
catches_up() { touch "$LAB/mnt/v/pulse" && has_passed "$1"; }
says 2 'no marks' sync_ --once

mkdir -p old/deep && head -c 50000000 /dev/urandom >old/deep/large && mknod device c 1 3 && echo one >edited
quietly georep start
eventually catches_up $(($(date +%s) + 1))
says 2 'gsyncd is running' sync_ --once
# After its first crawl, gsyncd can pass over the changelogs that were closed meanwhile, until a new one has a record.
settles() { touch "pulse$RANDOM" && sleep 8 && says 0 'entry_stime .*the brick is idle' bricklog pending "$LAB/bricks/v-1"; }
eventually settles
quietly georep stop
workload w random 5000
says 1 'behind it .*first unsynced operations.* MKDIR +/w' bricklog pending "$LAB/bricks/v-1"
quietly georep start
eventually says 0 Faulty cat "$LAB"/log/geo-replication/v_lab_copy/gsyncd.log
quietly georep stop force
says 1 'Failing in the log.* /w/.*CHANGELOG' bricklog pending "$LAB/bricks/v-1" \
  --gsyncd-log "$LAB"/log/geo-replication/v_lab_copy/gsyncd.log

mv old new
touch -r edited "$LAB/time" && echo two >edited && touch -r "$LAB/time" edited
large() { stat -c '%i %w' "$LAB/bricks/copy-1/$1/deep/large"; }
before=$(large old)
started
in_sync
[ "$(large new)" = "$before" ]
(($(io_bytes rchar) < 25000000))
eventually has_passed "$(date +%s)"
stop_worker

# Back to gsyncd, which goes on from the marks.
sleep 3
once
quietly georep start
echo back >handed-back
eventually says 0 back cat "$MIRROR/handed-back"
