# shellcheck shell=bash
whole_volume v 1
echo text >file
certs=$LAB/s3.certs
mkdir "$certs"
key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2)
openssl req -x509 "${key[@]}" -subj /CN=authority -keyout "$LAB/ca.key" -out "$LAB/ca.crt" 2>/dev/null
openssl req -x509 "${key[@]}" -subj /CN=server -CA "$LAB/ca.crt" -CAkey "$LAB/ca.key" -keyout "$certs/private.key" -out "$certs/public.crt" \
  -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE 2>/dev/null

export AWS_ENDPOINT_URL=https://127.0.0.1:9000 RCLONE_CONFIG_S3_ENDPOINT=https://127.0.0.1:9000 RCLONE_CA_CERT=$LAB/ca.crt
start_s3
TO=s3://bucket
says 2 'certificate' sync_ --once
AWS_CA_BUNDLE=$LAB/ca.crt once
[ "$(rclone cat s3:bucket/file)" = text ]

nats-server -a 127.0.0.1 -js -sd "$LAB/nats" &>/dev/null &
SERVER=$!
eventually nats-client add changes changes
kill_server
nats-server -a 127.0.0.1 -js -sd "$LAB/nats" --auth hush --tls --tlscert "$certs/public.crt" --tlskey "$certs/private.key" &>/dev/null &
TO=nats://127.0.0.1/changes STATE=$LAB/events
export NATS_TOKEN=hush
eventually says 2 'certificate' sync_ --once
NATS_CA=$LAB/ca.crt says 0 'events published' sync_ --once
no_secret
