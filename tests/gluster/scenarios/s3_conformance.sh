# shellcheck shell=bash
start_s3
rclone mkdir s3:whole
"$TESTS" --ignored --exact s3_conforms
