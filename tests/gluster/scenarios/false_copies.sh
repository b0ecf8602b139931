# shellcheck shell=bash
whole_volume v 2
for number in $(seq 16); do
  echo "content $number" >"part$number" && mv "part$number" "file$number"
  ln -s "target $number" "part$number" && mv "part$number" "link$number"
  echo "twin $number" >"twin$number"
done
started
in_sync
stop_worker
before=$(fingerprint)
is_whole() {
  for number in $(seq 16); do
    says 0 "^content $number.twin $number\$" cat "$MIRROR"/{file,twin}"$number"
    says 0 "^target $number\$" readlink "$MIRROR/link$number"
  done
}

# Some file systems give a link file permission bits.
mapfile -t links < <(find "$LAB"/bricks/v-[12] -maxdepth 1 -type f -perm 1000)
((${#links[@]} > 4))
chmod 1644 "${links[@]}"

# plant BRICK NAME: an empty file with the GFID that the other brick has there, as a rebalance can leave it.
plant() {
  local real=$LAB/bricks/v-$((3 - $1)) own=$LAB/bricks/v-$1 inside
  inside=$(handle "$real" "$2") && inside=${inside#"$real"}
  cp --attributes-only --preserve=all "$real/$2" "$own/$2"
  mkdir -p "$own${inside%/*}" && ln "$own/$2" "$own$inside"
}
for number in $(seq 16); do
  if [ -e "$LAB/bricks/v-1/twin$number" ]; then plant 2 "twin$number"; else plant 1 "twin$number"; fi
done
says 0 ' 0 differences' on_state verify --repair
[ "$(fingerprint)" = "$before" ]
anew second
once
is_whole

# Where clients get the empty twin, or only a link file is left, the mirror keeps what it has.
for brick in "$LAB"/bricks/v-[12]; do
  if [ -s "$brick/twin1" ]; then truncate -s 0 "$brick/twin1"; else echo stale >"$brick/twin1"; fi
done
name=$(printf '%s\n' "${links[@]##*/}" | grep -m 1 file)
for brick in "$LAB"/bricks/v-[12]; do
  if [ -s "$brick/$name" ]; then rm "$(handle "$brick" "$name")" "$brick/$name"; fi
done
says 1 ' 2 left' on_state verify --repair
says 1 'twin1: two bricks have different copies' on_state failures
says 1 "$name: .*link file" on_state failures
is_whole
