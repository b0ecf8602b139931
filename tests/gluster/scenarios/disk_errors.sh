# shellcheck shell=bash
# Arguments: the number of bricks, and the options of `volume create`.
whole_volume v "$@"
mkdir folder && echo one >folder/file && echo two >other
brick=$LAB/bricks/v-1

# A FUSE mount with no server fails every call with an errno, as a damaged inode does. Only the
# worker sees it, so the brick's own process goes on.
with_errors() {
  unshare --mount bash -ec '
    while [ "$1" != -- ]; do
      mode=100000 && [ ! -d "$1" ] || mode=40000
      mount -i -t fuse -o "fd=9,rootmode=$mode,user_id=0,group_id=0" dead "$1" 9<>/dev/fuse
      ! stat "$1" &>/dev/null || exit
      shift
    done
    exec "${@:2}"' - "$(handle "$brick" other)" "$brick/other" "$brick/folder/file" -- "$BRICKLOG" "$@"
}
synced() { with_errors sync --once "${SOURCE[@]}" --to "$MIRROR" --state "$STATE"; }
synced
equal
echo more >>other && chmod 600 folder/file
synced
equal
says 0 ' 0 differences' with_errors verify --state "$STATE"

# The replica that can be read has missed a write, and only the other could tell.
if (($1 == 2)); then
  set_option cluster.self-heal-daemon off
  kill_brick 2
  eventually eval 'echo latest >other'
  eventually says 0 'xattrop/[0-9a-f]' find "$brick/.glusterfs/indices/xattrop"
  once
  start_bricks
  says 1 'parked' synced
  says 0 '^latest$' cat "$MIRROR/other"
fi
