# shellcheck shell=bash
whole_volume v 2
start_s3
TO=s3://bucket/copy OPTIONS=(--metrics 9100)
listing() { (cd "$1" && find . -mindepth 1 ! -type p ! -name .bricklog \( -type f -printf '%P %m %U:%G %T@\n' -o -printf '%P %y %l\n' \) | sort); }
read_back() {
  checkpoint && on_state verify && rm -rf "$LAB/back"
  rclone copy --links --metadata --create-empty-src-dirs --exclude '/.bricklog/**' --exclude '/odd/**' s3:bucket/copy "$LAB/back"
  diff -r --no-dereference -x odd . "$LAB/back"
  diff <(listing . | grep -av ^odd) <(listing "$LAB/back")
}
uploaded() { metric bytes_total; }

TO=s3://nothing says 2 'bucket does not exist' sync_ --once
AWS_SECRET_ACCESS_KEY=wrong says 2 'refuses the credentials' sync_ --once
AWS_ACCESS_KEY_ID='' says 2 'set AWS_ACCESS_KEY_ID' sync_ --once
[ ! -e "$STATE" ]

mkdir -p odd/{dir.rclonelink,\<Error\>} empty d/many
for name in 'a b+c%41&<d>' $'new\nline' 'é？#' $'caf\xe9'; do echo "$name" >"d/$name"; done
for name in x.rclonelink '‛F2' $'\xf2' "$(printf %0250d 1)"; do echo "$name" >"odd/$name"; done
ln -s one odd/x && ln -s ../nowhere d/link && mkfifo odd/fifo && mknod odd/null c 1 3
echo shared >one && ln one d/two && chown 12:34 one && chmod 640 one && touch -d '2001-02-03 04:05:06.123456789' one
setfattr -n user.Short -v 0x00ff one && setfattr -n user.long -v "$(printf %02000d 1)" odd
# More than one page of a listing.
(cd d/many && seq 1100 | xargs touch)
started
checkpoint
peak_kib() { sed -n 's/^VmHWM:\s*\([0-9]*\).*/\1/p' "/proc/$WORKER/status"; }
before=$(peak_kib)
head -c 140000000 /dev/urandom >d/large
read_back
echo "peak memory: $before KiB, then $(peak_kib)"
(($(peak_kib) - before < 70000))
rclone lsjson --metadata s3:bucket/copy/one | quietly grep "$(getfattr --only-values -n glusterfs.gfid.string one)"

sleep 5
before=$(uploaded)
chmod 600 d/large one && mv d e && mv e/large large && ln large e/again && rm e/many/7 && rmdir empty && mv odd/\<Error\> odd/fine
checkpoint
(($(uploaded) - before < 1000000))
rm e/again
echo more >>one && rm e/link && echo file >e/link && rm odd/x && mkdir odd/x && echo mine >.bricklog
checkpoint && on_state verify && rm .bricklog
read_back

# A key that is too long holds back nothing else.
deep=$(printf '%0200d/' 1 2 3 4 5)
mkdir -p "$deep" && echo far >"$deep/a-name-that-goes-over-the-limit" && echo near >near
eventually says 1 'S3 allows 1024' on_state failures
eventually rclone cat s3:bucket/copy/near
rm -r "${deep%%/*}"
eventually on_state failures

# Damage is found and mended, at a second name too.
outlast_records
echo wrong | rclone rcat s3:bucket/copy/e/two && echo extra | rclone rcat s3:bucket/copy/no/marker && rclone deletefile s3:bucket/copy/near
says 1 'e/two.*near.*extra +no|near.*no.*e/two' on_state verify
on_state verify --repair || true
read_back
stop_worker
no_secret

# What rclone has filled is taken over, and only on request.
rm -r e/many large odd
rclone copy --links . s3:bucket/theirs && echo stale | rclone rcat s3:bucket/theirs/gone/file
TO=s3://bucket/theirs STATE=$LAB/other
says 2 'not empty' sync_ --once
once --adopt && on_state verify
rclone lsjson --metadata s3:bucket/theirs/near | quietly grep "$(getfattr --only-values -n glusterfs.gfid.string near)"
# A worker stops once another has taken its place.
started
(STATE=$LAB/third OPTIONS=() && once --adopt)
eventually says 1 paused on_state status
