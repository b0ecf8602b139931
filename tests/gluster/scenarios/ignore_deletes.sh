# shellcheck shell=bash
whole_volume v 2
OPTIONS=(--ignore-deletes)
started
for round in 1 2 3; do
  mkdir -p "tree$round"/d{1..40}/sub && touch "tree$round"/d{1..40}/sub/f{1,2,3}
  names=$(find "tree$round" | sort)
  checkpoint
  rm -rf "tree$round"
  checkpoint
  [ "$(cd "$MIRROR" && find "tree$round" | sort)" = "$names" ]
done
[ -z "$(ls "$MIRROR/.bricklog/kept")" ]
says 0 '0 items parked' on_state failures
