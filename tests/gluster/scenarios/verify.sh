# shellcheck shell=bash
# Some files are only on other hosts, and the mirror is on one too.
gluster-lab peers 2 && over_ssh
quietly gluster --mode=script volume create v {lab,peer2}":$LAB/bricks/v" force
quietly gluster volume set v changelog.changelog on changelog.rollover-time 2
quietly gluster volume start v
mkdir "$LAB/mnt/v" && mount -t glusterfs lab:/v "$LAB/mnt/v" && cd "$LAB/mnt/v" || exit
VOLUME=v SOURCE=(--volume v) TO=ssh://peer2$MIRROR
mkdir big && for it in {1..6}; do head -c 300000 /dev/urandom >"big/$it" && truncate -s 900000 "big/$it"; done
echo odd | tee -- - $'a\nb' 'c\d' $'e\xff' >/dev/null
workload tree fops 10
started && outlast_records

says 0 ' 0 differences' on_state verify --manifest "$LAB/sums"
[ "$(wc -l <"$LAB/sums")" = "$(find . -type f -printf . | wc -c)" ]
(cd "$MIRROR" && sha256sum --quiet --strict -c "$LAB/sums")
for it in {1..6}; do printf x | dd of="$MIRROR/big/$it" bs=1 seek=800000 conv=notrunc status=none && touch -r "big/$it" "$MIRROR/big/$it"; done
says 0 ' 0 differences' on_state verify --metadata-only
says 0 ' 0 differences' on_state verify tree /-
says 2 'has `nothing`' on_state verify nothing

start_writer
while [ -e "$LAB/writing" ]; do echo line >>log && sleep 0.05; done &
on_state verify --json >"$LAB/report" && exit 1
stop_writer
python3 -c 'import json, sys; it = json.load(sys.stdin)
assert it["differences"] == [dict(path=f"big/{n}", mismatches=["content"], error=None) for n in range(1, 7)], it' <"$LAB/report"
says 0 '6 differences, 0 left' on_state verify big --repair
in_sync && stop_worker

# Over a slow link, so that there is time to interrupt it.
workload many create 3000
once --ssh-option 'ProxyCommand=delayed-link 50 %h %p'
echo damage >"$MIRROR/big/1"
"$BRICKLOG" verify --state "$STATE" --manifest "$LAB/sums" --jobs 1 &
eventually says 1 "verify: [0-9]+ names" on_state status
eventually compgen -G "$STATE/verify-*"
WORKER=$! && kill_worker
says 1 "resuming.*big/1.* 1 difference" on_state verify --manifest "$LAB/sums"
[ "$(wc -l <"$LAB/sums")" = "$(find . -type f -printf . | wc -c)" ]
says 1 '^./big/1: FAILED.*WARNING: 1 computed' env -C "$MIRROR" sha256sum --quiet -c "$LAB/sums"
