# shellcheck shell=bash
# On a file system that shares blocks, a reader of a large file keeps its whole old version.
whole_volume v 1
loop_disk "$LAB/xfs" 400M mkfs.xfs -m reflink=1
MIRROR=$LAB/xfs/mirror
head -c 40M /dev/urandom | tee large >"$LAB/old"
started
outlast_records
exec 7<"$MIRROR/large"
written=$(io_bytes wchar)
printf changed 1<>large && echo more >>large
in_sync
cmp "$LAB/old" - <&7
(($(io_bytes wchar) - written < 10 << 20))

# A write that changes nothing leaves the copy as it is.
outlast_records
before=$(inode large)
touch -r large "$LAB/times" && stop_worker && printf changed 1<>large && touch -r "$LAB/times" large
once
[ "$(inode large)" = "$before" ]
[ -z "$(ls "$MIRROR/.bricklog/holding")" ]
