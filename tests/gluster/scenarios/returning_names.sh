# shellcheck shell=bash
# Files get back names of which a rename in the mirror has deprived them. Arguments: the secondary's shape.
whole_volume v 1
secondary gluster "$@"
OPTIONS=(--keep 1d --exclude /away)
mkdir away
# Of so many names, some lie on another brick than their files.
for_each() {
  for n in $(seq 12); do eval "$1"; done
  once
}
for_each 'echo old >a$n && echo old >b$n && ln b$n other$n && echo old >c$n'
for_each 'mv a$n a$n.bak && rm b$n && mv c$n away && echo new | tee a$n b$n >c$n'
time=$(date +%s.%N) && cp -a "$MIRROR" "$LAB/then"
for_each 'rm b$n'
for_each 'mv a$n.bak a$n && ln other$n b$n && mv away/c$n .'
rmdir away && once && equal
[ -z "$(ls "$MIRROR/.bricklog/holding")" ]
bricklog restore "$TO" --at "$time" --into "$LAB/back" && tree-diff "$LAB/then" "$LAB/back"
says 0 '^0$' logged 'no changelog accounts'
