# shellcheck shell=bash
whole_volume v 1
echo x >file
over_ssh
mkdir "$LAB/here" && cd "$LAB/here" || exit
TO=lab::copy says 2 'write gluster\+ssh://lab/copy' sync_ --once
TO=root@lab:/far says 2 'write ssh://root@lab/far' sync_ --once
[ -z "$(ls -A)" ]

# A mirror that an earlier release has made under such a name goes on.
TO=./lab::copy once
echo y >"$LAB/mnt/v/later"
TO=lab::copy says 0 'is a folder on this host' sync_ --once
[ -e lab::copy/later ]

# The address's port leads to another machine.
mkdir "$LAB/backup" "$LAB/behind-2222"
unshare --mount sh -c 'mount --bind "$LAB/behind-2222" "$LAB/backup" &&
  /usr/sbin/sshd -p 2222 -h ~root/.ssh/host -o PermitRootLogin=prohibit-password -o PidFile=none'
eventually ssh -o BatchMode=yes -p 2222 lab true
anew ported
TO=ssh://lab:2222$LAB/backup/mirror
once --ssh-option Port=22
[ -e "$LAB/behind-2222/mirror/file" ]

anew refused
TO=ssh://lab$LAB/far
ssh-keygen -q -t ed25519 -N '' -f "$LAB/key"
echo "lab $(cat "$LAB/key.pub")" >"$LAB/known"
says 2 'REMOTE HOST IDENTIFICATION HAS CHANGED' sync_ --once --ssh-option "UserKnownHostsFile=$LAB/known"
cat "$LAB/key.pub" >>~/.ssh/authorized_keys && chmod 644 "$LAB/key"
says 2 'UNPROTECTED PRIVATE KEY' sync_ --once --ssh-option "-i $LAB/key" --ssh-option IdentitiesOnly=yes
