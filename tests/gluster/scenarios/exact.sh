# shellcheck shell=bash
volume v "$1"

make_everything() {
  mkdir "$1" && cd "$1" || return
  touch $'a\xf2b' é $'new\nline' ' ' $'\e[2J' -- -rf "$(printf 'n%.0s' {1..255})" .glusterfs .bricklog
  echo text >plain && ln plain hard && ln -s plain soft && ln -P soft soft-hard && ln -s /nowhere dangling
  mkfifo fifo && mknod char c 1 3 && mknod block b 259 70000
  python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("socket")'
  truncate -s 200M sparse && echo middle | dd of=sparse bs=1M seek=100 conv=notrunc status=none
  head -c 9000000 /dev/urandom >large
  for mode in 0 4755 6755; do echo x >"mode$mode" && chown 12:34 "mode$mode" && chmod $mode "mode$mode"; done
  chown -h 7:8 soft
  mkdir acl shared && setfacl -m u:5:rw plain fifo && setfacl -d -m g:6:rx acl && chmod 3770 shared
  touch acl/inherits acl/stripped && setfacl -b acl/stripped
  setfattr -n user.binary -v 0x00ff plain && setfattr -n user.empty acl && setfattr -n user.bricklog.own -v 1 large
  touch -d 1980-01-01 mode0 && touch -d 2040-01-01 large && echo more >>large && touch -d 2001-01-01 acl
  cd ..
}

# GlusterFS makes no path longer than PATH_MAX, but a rename can.
half=$(printf "$(printf 'd%.0s' {1..100})/%.0s" {1..30})

# On several bricks the mount itself shows these now one way, now another.
for mode in 1000 3755; do echo x >odd$mode && chmod $mode odd$mode && touch -d @-1000 odd$mode; done
once
says 0 '^1000 -1000.3755 -1000$' stat -c '%a %Y' "$MIRROR"/odd*
says 0 '^x.x$' cat "$MIRROR"/odd*
rm odd* && rm -r "$MIRROR" "$STATE"

make_everything walked
once
equal
started
make_everything logged
mkdir -p "deep/$half" "deeper/$half" && echo bottom >"deeper/$half/file"
mkdir .bricklog && echo theirs >.bricklog/owner
in_sync
[ "$(du -k "$MIRROR/logged/sparse" | cut -f1)" -lt 1024 ]
[ "$(cat "$MIRROR/.bricklog/escaped/.bricklog/owner")" = theirs ]

# Removals of metadata, changes in place, and renames that must copy nothing.
before=$(stat -c '%i %w' "$MIRROR"/logged/{large,sparse,mode0})
setfattr -x user.binary logged/plain && setfacl -b logged/plain logged/fifo && setfacl -k logged/acl
echo more >>logged/hard
mv logged/large logged/sparse logged/mode0 logged/acl && mv logged walked/moved && chmod 750 .
in_sync
[ "$(stat -c '%i %w' "$MIRROR"/walked/moved/acl/{large,sparse,mode0})" = "$before" ]
says 0 '0 differences' on_state verify
stop_worker
echo more >>"deeper/$half/file" && touch "deeper/$half/new" && mv deeper "deep/$half"
once
says 0 'bottom.more' bash -c "cd -P '$MIRROR/deep/$half' && cat 'deeper/$half/file' 'deeper/$half/new'"
says 0 '0 differences' on_state verify
rm -r "$MIRROR/deep"
says 0 '0 left' on_state verify --repair
started
(cd "deep/$half" && mv deeper "$LAB/mnt/v")
rm -r walked deep deeper .bricklog
in_sync
stop_worker
[ -z "$(find "$MIRROR/.bricklog" -mindepth 2 ! -path '*/.bricklog/undo/*')" ]
