# shellcheck shell=bash
# Runs the commands of docs/tutorial.md on three hosts, outside the checkout. It installs the .deb, in this lab only.
# With INSTALLED=PATH it takes that binary, such as one of `cargo install`. With DEB=PATH it takes that package.
top=$(readlink -f "${BASH_SOURCE[0]%/*}/../../..")
[ -n "${DEB:-}" ] || DEB=$(DPKG_DEB_COMPRESSOR_TYPE=none "$top/packaging/build-deb" "$BRICKLOG")
for folder in /usr /etc /var/lib/dpkg; do
  mkdir -p "$LAB"/layers$folder/{upper,work}
  mount -t overlay -o "lowerdir=$folder,upperdir=$LAB/layers$folder/upper,workdir=$LAB/layers$folder/work" lab $folder
done
mount --bind "$LAB/hosts" /etc/hosts
dpkg --install "$DEB"
[ -z "${INSTALLED:-}" ] || install "$INSTALLED" /usr/bin/bricklog
unset -f bricklog
CHANGELOG=off cluster data 1
mount --bind "$LAB" /mnt && mkdir /mnt/data && mount --bind "$LAB/mnt/data" /mnt/data
workload before fops 3
MIRROR=$LAB/backup/data && mkdir "$LAB/backup" && cd "$LAB" || exit

# No systemd runs here. This starts the unit's own command.
systemctl() {
  [ "$*" = 'enable --now bricklog@data' ]
  read -ra words < <(sed -n "s/%i/data/g; s|/var/lib|$LAB|; s/^ExecStart=//p" /lib/systemd/system/bricklog@.service)
  "${words[@]}" 2>>"$LAB/worker.log" &
}
mapfile -d '' blocks < <(awk '/^```/ { if (inside) printf "%c", 0; inside = /sh$/; next } inside' "$top/docs/tutorial.md" |
  sed "s|/backup|$LAB/backup|; s|/srv|$LAB|; s|^volume = .*|&\nstate = \"$LAB/bricklog/data\"|")
[ ${#blocks[@]} = 8 ]
says 0 'apt install' echo "${blocks[0]}"
eval "${blocks[1]}"
says 1 'fix: gluster volume set data changelog.changelog on' eval "${blocks[2]}"
for block in "${blocks[@]:3}"; do eval "$block"; done
[ "$(cat "$LAB/restored/hello.txt")" = hello ]
[ ! -e "$MIRROR/hello.txt" ]
equal
