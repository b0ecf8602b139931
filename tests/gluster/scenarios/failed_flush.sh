# shellcheck shell=bash
whole_volume v 1
echo aaaa >one && ln one two

# A file with two names is changed in place. The server then shows bytes that it has dropped.
for kind in fsync close; do
  odd_disk $kind
  anew $kind/mirror
  once
  touch "$LAB/$kind.real.failing"
  echo "$RANDOM" >one && echo "$RANDOM" >new
  says 1 '2 items parked' sync_ --once
  says 1 '2 items parked' sync_ --once
  rm "$LAB/$kind.real".{failing,failed}
  once
  diff -r -x .bricklog . "$LAB/$kind.real/mirror"
done

# A disk whose write-back fails, since what lies below it is full. Its page cache keeps the bytes.
mkdir "$LAB/thin" && mount -t tmpfs -o size=100m tmpfs "$LAB/thin"
loop_disk "$LAB/thin/disk" 80M mkfs.ext4 -O ^has_journal -E nodiscard
anew thin/disk/mirror
once
fill() { ! cat /dev/zero >"$LAB/thin/filler" 2>/dev/null; }
fill
head -c 3M /dev/urandom >large
says 1 'the destination' sync_ --once
rm "$LAB/thin/filler"
eventually once
umount "$LAB/thin/disk" && mount -o loop "$LAB/thin/disk.img" "$LAB/thin/disk"
cmp large "$MIRROR/large"
