# shellcheck shell=bash
empty_and_remove() {
  local remove=(gluster --mode=script volume remove-brick v "lab:$LAB/bricks/$1")
  quietly "${remove[@]}" start
  finish_removal v "${remove[@]}"
}

# A brick is emptied and removed while the worker is away. Its log is enough.
whole_volume v 2
workload . create 60
once
for file in d0/d0/*; do echo more >>"$file"; done
empty_and_remove v-1
once
equal
[ "$(logged 'v-1 has left the volume, and has been drained')" = 1 ]
[ "$(logged comparing)" = 0 ]

# A brick that comes and goes meanwhile takes its log with it.
quietly gluster --mode=script volume add-brick v "lab:$LAB/bricks/v-3" force
workload passing create 60
[ -n "$(find "$LAB/bricks/v-3/passing" -type f)" ]
empty_and_remove v-3
once
equal
[ "$(logged 'may have come and gone')" = 1 ]
once
[ "$(logged 'may have come and gone')" = 1 ]
