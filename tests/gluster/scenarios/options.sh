# shellcheck shell=bash
volume v 2
mkdir -p keep/cache cache top/skip && touch keep/{a,a.tmp} keep/cache/b cache/c top/skip/d top/e
says 0 'missing  keep/cache/b.*12 of 12 names would change' sync_ --dry-run
[ ! -e "$MIRROR" ]
[ ! -e "$STATE" ]
listed() { (cd "$MIRROR" && find . -mindepth 1 -name .bricklog -prune -o -printf '%P\n' | LC_ALL=C sort | xargs); }
holds() { says 0 "^$1\$" listed; }

cat >"$LAB/sync.toml" <<TOML
brick = ["bricks/v-1", "$LAB/bricks/v-2"]
to = "mirror"
state = "state"
exclude = ["*.tmp", "/cache", "top/skip/"]
jobs = 3
TOML
configured() { bricklog sync --config "$LAB/sync.toml" --once; }
configured
holds 'keep keep/a keep/cache keep/cache/b top top/e'
says 0 '0 differences' on_state verify
mv keep/a.tmp keep/f && mv keep/a keep/g.tmp && mv cache keep/more && mv top moved && touch keep/h.tmp
configured
holds 'keep keep/cache keep/cache/b keep/f keep/more keep/more/c moved moved/e moved/skip moved/skip/d'
once
equal

before=$(fingerprint)
rm -r moved && echo new >keep/f
says 0 'extra    moved' sync_ --dry-run
[ "$(fingerprint)" = "$before" ]

OPTIONS=(--ignore-deletes)
rm keep/*.tmp && rm -r keep/cache && mkdir keep/cache && touch keep/cache/new && mv keep/f keep/renamed
rm -r keep/more && touch keep/more
once
holds 'keep keep/cache keep/cache/b keep/cache/new keep/g.tmp keep/h.tmp keep/more keep/renamed moved moved/e moved/skip moved/skip/d'
ls "$MIRROR"/.bricklog/kept/*-more/c
says 0 '0 differences' on_state verify
OPTIONS=()
once
equal

# With this off, clients see the brick's own mtime, and the one in the xattr goes stale.
started
set_option features.ctime off
sleep 1
echo later >>keep/renamed
checkpoint
[ "$(stat -c %y "$MIRROR/keep/renamed")" = "$(stat -c %y "$LAB"/bricks/v-?/keep/renamed | sort | tail -n 1)" ]
# That goes for the files that nobody has touched too.
equal
