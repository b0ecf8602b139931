# shellcheck shell=bash
whole_volume v 1
start_s3
TO=s3://bucket/copy
# rclone would write these characters in a way of its own.
export RCLONE_CONFIG_S3_ENCODING=Slash
has_key() { rclone lsf -R --fast-list s3:bucket/copy | quietly grep -xF "$1"; }

# XML cannot carry these, and yet they are stored, listed and moved.
mkdir -p d/sub
for name in $'\x01' $'a\rb' $'\xef\xbf\xbf' ' a+b '; do echo odd >"d/$name"; done
head -c 9000000 /dev/urandom >d/large$'\x02'
echo precious >d/sub/file
started
checkpoint && mv d e && checkpoint && on_state verify

# MinIO refuses the first two, and would take the third for the directory `sub`.
long=$(printf %0250d 1)
echo dots >'e/ ..' && ln -s far "e/$long" && echo twin >e/sub__XLDIR__ && echo near >e/near
for cause in XMinioInvalidResourceName XMinioInvalidObjectName 'ends in __XLDIR__'; do
  eventually says 1 "$cause" on_state failures
done
eventually has_key e/near
rm 'e/ ..' "e/$long" e/sub__XLDIR__
eventually on_state failures
checkpoint && on_state verify

# A directory waits in holding for as long as its new name is refused.
mv e '. '
eventually says 1 'cannot be moved.*its key is refused' on_state failures
echo later >later
eventually has_key later
is_held() { [ "$(rclone cat --include '*/sub/file' s3:bucket/copy/.bricklog/holding)" = precious ]; }
eventually is_held
mv '. ' f
eventually on_state failures
checkpoint && on_state verify
[ "$(logged paused)" = 0 ]
