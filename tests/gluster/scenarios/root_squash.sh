# shellcheck shell=bash
whole_volume v 3 disperse 3 redundancy 1
CHANGELOG=off gluster-lab volume copy 1
TO=gluster://lab/copy MIRROR=$LAB/mnt/copy
mkdir -m 700 home
for name in private home/notes; do echo secret >$name && chmod 600 $name; done
chown -R 1000:1000 private home
is_squashed() { ! cat "$(privileged_mount v)/private"; }
for option in server.root-squash server.all-squash; do
  for name in v copy; do VOLUME=$name set_option $option on; done
  eventually is_squashed
  once
  for name in v copy; do VOLUME=$name set_option $option off; done
  eventually eval '! is_squashed'
  equal
  echo more | tee -a private >home/new && chown 1001 home/new
done
