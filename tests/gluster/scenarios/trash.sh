# shellcheck shell=bash
ROLLOVER=10 whole_volume v 2
set_option features.trash on
mkdir -p docs/old
for number in $(seq 6); do echo "text $number" | tee docs/{old/gone,cut}"$number" >"docs/saved$number"; done
once
rm -r docs/old
for number in $(seq 6); do truncate -s 2 "docs/cut$number" && echo again >"docs/saved$number"; done
[ -n "$(find "$LAB"/bricks/v-*/.trashcan -type f)" ]
once
equal
says 0 ' 0 differences' on_state verify

OPTIONS=(--ignore-deletes)
rm -r docs
once
says 0 '^again$' cat "$MIRROR/docs/saved6"
[ -z "$(ls "$MIRROR/.bricklog/kept")" ]
