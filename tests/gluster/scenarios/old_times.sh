# shellcheck shell=bash
# Arguments: the number of bricks. A client of several shows no directory older than 1970.
whole_volume v "$1"
started
mkdir folder
echo x | tee whole half >just-before
touch -d '1960-01-01 00:00:00 UTC' whole
touch -d '1960-01-01 00:00:00.5 UTC' half folder
touch -d '1969-12-31 23:59:59.25 UTC' just-before
in_sync
says 0 ' 0 differences' on_state verify
