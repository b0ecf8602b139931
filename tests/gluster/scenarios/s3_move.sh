# shellcheck shell=bash
whole_volume v 1
start_s3
TO=s3://bucket/copy
has_object() { [ -n "$(rclone lsf "s3:bucket/copy/$1")" ]; }
is_moving() { has_object .bricklog/move; }
mkdir old small && echo text >small/file && (cd old && seq 3000 | xargs touch)
started
outlast_records

mv old new
eventually is_moving
echo beside >beside && mv small renamed && echo inside >new/7
eventually has_object beside
eventually has_object renamed/file
is_moving
checkpoint
says 1 '^$' is_moving
says 0 ' 0 differences' on_state verify

# The next start finishes a move that was cut off.
mv new newer
eventually is_moving
kill_worker
once
says 0 ' 0 differences' on_state verify
[ "$(logged 'parked|paused')" = 0 ]
