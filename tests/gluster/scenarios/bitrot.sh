# shellcheck shell=bash
# Arguments: the number of bricks, and the options of `volume create`.
whole_volume v "$@"
quietly gluster volume bitrot v enable
for number in $(seq "$1"); do echo "sound $number" >"f$number"; done
echo doomed >everywhere
once
# As the scrubber marks a copy.
rot() {
  printf %s "$3" >"$LAB/bricks/v-$1/$2"
  setfattr -n trusted.bit-rot.bad-file -v 0x3100 "$LAB/bricks/v-$1/$2"
}
for number in $(seq "$1"); do
  rot "$number" "f$number" "$( ((number == 1)) || echo ROTTEN..)"
  rot "$number" everywhere ROTTEN.
done
is_sound() { for number in $(seq "$1"); do says 0 "^sound $number\$" cat "$MIRROR/f$number"; done; }

says 1 'everywhere: unreadable .*marked bad.* 1 left' on_state verify --repair
is_sound "$1"
says 0 '^doomed$' cat "$MIRROR/everywhere"
anew second
says 1 '1 item parked' sync_ --once
says 1 'everywhere: .*marked bad' on_state failures
is_sound "$1"
