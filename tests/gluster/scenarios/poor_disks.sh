# shellcheck shell=bash
loop_disk "$LAB/bricks" 400M mkfs.xfs
whole_volume v 1
mkdir shared && echo one >shared/tagged && echo two >guarded
setfattr -n user.tag -v blue shared/tagged && setfacl -m u:1234:r guarded && setfacl -dm u:1234:rx shared

odd_disk folding
anew folding/mirror
says 2 'ignores case' sync_ --once
[ ! -e "$MIRROR/guarded" ]

mkdir "$LAB/ram" && mount -t ramfs ramfs "$LAB/ram"
anew ram/mirror
says 1 'WARN.*--no-xattrs.*WARN.*--no-acls' sync_ --once
says 1 'tagged: .*--no-xattrs' on_state failures
diff -r -x .bricklog . "$MIRROR"
OPTIONS=(--no-xattrs --no-acls)
started
checkpoint
stop_worker
says 0 ' 0 differences' on_state verify

# Flags that come and go are applied to what is there already.
anew plain
once
says 1 'No such attribute' getfattr -n user.tag "$MIRROR/shared/tagged"
OPTIONS=()
once
equal

# ext4 refuses this xattr as if the disk were full.
loop_disk "$LAB/ext4" 200M mkfs.ext4 -b 4096 -O ^ea_inode
anew ext4/mirror
for size in 1 2000000 20000000; do
  head -c $size /dev/urandom >"labelled$size" && setfattr -n user.large -v "$(printf %010000d 0)" "labelled$size"
done
says 1 '3 items parked' sync_ --once
says 1 'labelled20000000: .*--no-xattrs' on_state failures
diff -r -x .bricklog . "$MIRROR"
