# shellcheck shell=bash
# A host that listens on IPv6 alone, as glusterd.vol and the volume's option make it.
sed 's/^\( *\)#* *option transport.address-family.*//; /type mgmt/a option transport.address-family inet6' \
  /etc/glusterfs/glusterd.vol >"$LAB/glusterd.vol"
mount --bind "$LAB/glusterd.vol" /etc/glusterfs/glusterd.vol
ip address add fd00::1/64 dev lo
printf '::1 localhost\nfd00::1 lab\n' >"$LAB/hosts"
old=$(cat /run/glusterd.pid)
kill "$old" && eventually eval "! kill -0 $old"
glusterd -p /run/glusterd.pid
eventually gluster volume list
# A brick of GlusterFS 11 cannot start under an IPv6 address, but only under a name for it.
host=fd00::1
[[ $(glusterfs --version) == 'glusterfs 10.'* ]] || host=lab
create() {
  quietly gluster --mode=script volume create "$1" "${@:3}" "$host:$LAB/bricks/$1-"{1,2,3} force
  quietly gluster volume set "$1" changelog.changelog "$2" changelog.rollover-time 2
  says 0 'transport.address-family: inet6' gluster volume info "$1"
  quietly gluster volume start "$1"
  mkdir "$LAB/mnt/$1"
  mount -t glusterfs -o acl,xlator-option=transport.address-family=inet6 "lab:/$1" "$LAB/mnt/$1"
}
create v on disperse 3 redundancy 1
create copy off
workload "$LAB/mnt/v/files" fops 2

for source in v lab:v '[fd00::1]:v'; do
  anew "mirror-$RANDOM"
  SOURCE=(--volume "$source")
  once
  tree-diff "$LAB/mnt/v" "$MIRROR"
done
anew secondary
TO='gluster://[fd00::1]/copy'
once
says 0 ' 0 differences' on_state verify
