# shellcheck shell=bash
whole_volume v 2
TO=s3://bucket/copy
start_worker
eventually says 1 'cannot be reached' on_state status
start_s3
workload made create 300
mkdir doomed
checkpoint
kill_worker

flaky-s3 2>/dev/null &
export BRICKLOG_LOG=debug
flaky() { AWS_ENDPOINT_URL=http://127.0.0.1:9001 start_worker; }
# Killed in the middle of a directory's move.
mv made moved
flaky
eventually sh -c 'rclone lsf -R --files-only s3:bucket/copy/moved | grep .'
kill_worker
rclone lsf s3:bucket/copy/.bricklog | quietly grep -x move

start_writer
for _ in 1 2 3 4 5; do flaky && sleep "1.$RANDOM" && kill_worker; done
(($(logged 'SlowDown') > 0))
start_worker
sleep 2
kill_server
# A killed MinIO can leave folders that it lists, and that hold no object.
mkdir -p "$LAB"/s3/bucket/copy/{doomed,moved}/phantom/deep
touch "$LAB/s3/bucket/copy/moved/phantom/deep/part.1"
rmdir doomed
eventually says 1 'cannot be reached' on_state status
start_s3
sleep 2
stop_writer
checkpoint
on_state verify
# By a listing of the keys alone, which has no such folders.
rclone copy --fast-list --links --create-empty-src-dirs --exclude '/.bricklog/**' s3:bucket/copy "$LAB/back"
diff -r --no-dereference . "$LAB/back"
[ -z "$(rclone lsf -R --files-only s3:bucket/copy/.bricklog/holding)" ]
no_secret
