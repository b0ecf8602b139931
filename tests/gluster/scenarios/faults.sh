# shellcheck shell=bash
# What has hurt the users of the stock tools. Each case is run in three timings.
volume v "$1"
set_option changelog.capture-del-path on
sleep 2
cases=(
  'mkdir d; touch d/f; rm d/f'
  'touch f; chmod 600 f; setfattr -n user.a -v 1 f'
  'mkdir -p d/e f; touch f/x; ! rmdir d; ! mv -T f d; touch f/y; echo z >>f/x'
  'touch f1; mv f1 f2; mv f2 f1'
  'touch f; rm f; mkdir f; touch f/{1..4}'
  'mkdir d; touch d/{1..9}; rm -rf d; mkdir d; touch d/{1..50}'
  'touch a; mv a b; ln b h1; mv h1 h2'
  'echo x >f1; ln f1 f2; mv f2 f3; rm f1'
  'ln -s t a; mv a b; mv b c'
  'ln -s . s; chown -h 7 s'
  'mkdir a b; echo 1 >a/f; echo 2 >b/f; mv a t; mv b a; mv t b; mv a/f t; mv b/f a/f; mv t b/f'
  'mkdir -p a/b/c; touch a/b/c/f; mv a/b t; mv a t/c; mv t a'
  'echo 1 >a; ln a b; echo 2 >c; mv c a; echo 3 >>b'
  'echo 1 >f; touch -d 2020-01-01 f; echo 2 >f; touch -d 2020-01-01 f'
  'seq 999 >data; for i in 1 2 3 1 2 3 1 2 3; do cp data t && mv -f t file$i; done'
)
# run_cases FOLDER COMMAND: runs COMMAND after every step.
run_cases() {
  for number in "${!cases[@]}"; do
    mkdir -p "$1/$number"
    local script=${cases[number]//; do/$'\n'do}
    script=${script//; done/$'\n'done}
    (cd "$1/$number" && eval "${script//; /; $2; }") 2>/dev/null
  done
}
once
run_cases all-at-once true
once
equal
run_cases step-by-step once
once
equal
started
run_cases live 'sleep 0.03'
in_sync

# A file that is deleted on the target returns at its next change.
rm -r "$MIRROR/live/7" "$MIRROR/live/12/b"
echo y >>live/7/f3 && chmod 600 live/12/b
in_sync
stop_worker

# The same records, replayed from an older state.
cp -a "$STATE" "$LAB/old-state"
run_cases twice true
once
rm -r "$STATE" && mv "$LAB/old-state" "$STATE"
before=$(fingerprint)
once
equal
[ "$(fingerprint)" = "$before" ]
