# shellcheck shell=bash
# With the usual 15 s, a brick counts as silent after 35 s.
ROLLOVER=1min whole_volume v 1
started
sleep 40
says 0 healthy on_state status
