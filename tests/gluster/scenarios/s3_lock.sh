# shellcheck shell=bash
whole_volume v 1
start_s3
signed() {
  curl -fsS --noproxy '*' --aws-sigv4 aws:amz:us-east-1:s3 -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
    -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "${@:2}" "$AWS_ENDPOINT_URL/$1"
}
signed locked -X PUT -H 'x-amz-bucket-object-lock-enabled: true'
rule='<Rule><DefaultRetention><Mode>COMPLIANCE</Mode><Days>1</Days></DefaultRetention></Rule>'
signed 'locked?object-lock=' -X PUT -d "<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled>$rule</ObjectLockConfiguration>"
flaky-s3 --steady 2>/dev/null &
eventually curl -s --noproxy '*' http://127.0.0.1:9001
TO=s3://locked/copy
# By the keys alone: MinIO goes on listing a directory while it has old versions in it.
read_back() {
  checkpoint && on_state verify && rm -rf "$LAB/back"
  rclone copy --fast-list --links --create-empty-src-dirs --exclude '/.bricklog/**' s3:locked/copy "$LAB/back"
  diff -r --no-dereference . "$LAB/back"
}

mkdir -p d/empty doomed && touch d/nothing && echo first | tee d/file doomed/file >gone && ln -s file d/link
head -c 9000000 /dev/urandom >d/large
AWS_ENDPOINT_URL=http://127.0.0.1:9001 start_worker
read_back
signed locked/copy/d/file -I | quietly grep -i 'x-amz-object-lock-mode: COMPLIANCE'

echo second >d/file && chmod 600 d/large && chmod 700 d/empty && mv d e && rm -r gone doomed
read_back
[ "$(rclone cat --s3-versions --include 'gone-v*' s3:locked/copy)" = first ]
mv e d
read_back

# MinIO would take this file, and never list it.
mkdir gone && echo hidden >gone/file && echo later >later
eventually says 1 'keeps versions of a file with its name' on_state failures
eventually rclone cat s3:locked/copy/later
mv gone back
eventually on_state failures
read_back
# While that was parked, the worker has probed the bucket, and has left no locked version by it.
[[ $(signed 'locked?prefix=copy%2F.bricklog%2F&versions=') =~ owner ]]
[[ ! $(signed 'locked?prefix=copy%2F.bricklog%2F&versions=') =~ probe ]]
no_secret
