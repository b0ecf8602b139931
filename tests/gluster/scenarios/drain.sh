# shellcheck shell=bash
# A brick is emptied and removed while the worker is away. Its log is enough.
whole_volume v 2
workload . create 60
once
for file in d0/d0/*; do echo more >>"$file"; done
brick=lab:$LAB/bricks/v-1
quietly gluster --mode=script volume remove-brick v "$brick" start
eventually says 0 completed gluster volume remove-brick v "$brick" status
quietly gluster --mode=script volume remove-brick v "$brick" commit
once
equal
[ "$(logged 'v-1 has left the volume, and has been drained')" = 1 ]
[ "$(logged comparing)" = 0 ]

# A brick that comes and goes meanwhile takes its log with it.
brick=lab:$LAB/bricks/v-3
quietly gluster --mode=script volume add-brick v "$brick" force
workload passing create 60
[ -n "$(find "$LAB/bricks/v-3/passing" -type f)" ]
quietly gluster --mode=script volume remove-brick v "$brick" start
eventually says 0 completed gluster volume remove-brick v "$brick" status
quietly gluster --mode=script volume remove-brick v "$brick" commit
once
equal
[ "$(logged 'may have come and gone')" = 1 ]
once
[ "$(logged 'may have come and gone')" = 1 ]
