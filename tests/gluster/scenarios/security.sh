# shellcheck shell=bash
# Arguments: the number of bricks, and the options of `volume create`.
whole_volume v "$@"
cd "$(privileged_mount v)" || exit
cp /bin/true program && ln program second-name && cp /bin/true alone && mkdir share
grant() { setcap cap_net_raw+ep program cap_net_bind_service+ep alone; }
grant
setfattr -n security.NTACL -v samba share
setfattr -n security.selinux -v system_u:object_r:bin_t:s0 program share
directory() { TO='' && anew mirror; }
volume_copy() { TO=gluster://lab/copy STATE=$LAB/copy-state; }
CHANGELOG=off gluster-lab volume copy 1

# security FOLDER [-e NAME]...: its files' xattrs, less those named.
security() {
  (cd "$1" && getfattr -d -e hex -m '^security\.|glusterfs\.selinux' program alone share) | { grep -v -e '^#' -e '^$' "${@:2}" || true; } | sort
}
all_arrive() {
  directory && once && says 0 ' 0 differences' on_state verify
  [ "$(security "$MIRROR")" = "$(security "$LAB/bricks/v-1" -e selinux)" ]
  volume_copy && once && says 0 ' 0 differences' on_state verify
  [ "$(security "$LAB/bricks/copy-1")" = "$(security "$LAB/bricks/v-1")" ]
}
all_arrive
[ "$(security "$LAB/bricks/copy-1" | wc -l)" = 5 ]

# Each of these takes the capability from the copy too.
echo >>program && echo >>alone && grant
all_arrive
chown 7 program alone && grant
all_arrive

directory
setfattr -x security.capability "$MIRROR/alone"
says 1 'differs  alone: xattrs' on_state verify
says 0 ' 0 left' on_state verify --repair
setcap -r program && setfattr -x security.NTACL share && setfattr -x trusted.glusterfs.selinux share
all_arrive
[ "$(security "$LAB/bricks/copy-1" | wc -l)" = 2 ]
[ "$(logged 'WARN')" = 0 ]
