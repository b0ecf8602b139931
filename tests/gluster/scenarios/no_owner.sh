# shellcheck shell=bash
# A far end that is not root.
whole_volume v 1
over_ssh
chmod 755 "$LAB" && install -d -o nobody "$LAB/far" && install "$BRICKLOG" "$LAB/bricklog"
printf '#!/bin/sh\nexec setpriv --reuid nobody --regid nogroup --clear-groups %s "$@"\n' "$LAB/bricklog" >"$LAB/as-nobody"
chmod +x "$LAB/as-nobody"
MIRROR=$LAB/far/mirror && TO=ssh://lab$MIRROR OPTIONS=(--remote-command "$LAB/as-nobody")
mkdir -p sealed/inner other && echo one >sealed/inner/file && ln sealed/inner/file link && echo x >setuid
setfattr -n user.tag -v blue link && setfacl -m u:7:r link
echo hash >shadow && chmod 0 shadow
chown -R 1234:1234 . && chmod 4755 setuid && chmod 444 link && chmod 555 sealed sealed/inner
setcap cap_net_raw+ep "$(privileged_mount v)/setuid"

says 1 'WARN.*--no-owner' sync_ --once
says 1 'setuid: .*--no-owner' on_state failures
diff -r -x .bricklog . "$MIRROR"

OPTIONS+=(--no-owner)
is_right() {
  once
  diff -r -x .bricklog . "$MIRROR"
  says 0 ' 0 differences' on_state verify
}
is_right
says 0 '^nobody 755.nobody 555$' stat -c '%U %a' "$MIRROR"/{setuid,sealed}
[ "$(logged 'security')" = 1 ]

# What is read-only must still follow.
echo more >>./link && setfattr -n user.tag -v red link
touch sealed/new && mkdir sealed/folder && ln link sealed/third && mv sealed/inner other
is_right
rm -r sealed other
is_right
