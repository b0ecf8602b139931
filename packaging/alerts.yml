# Prometheus rules for workers that have `metrics` on, and are scraped as the job "bricklog".
# A standby is always paused, so the first two rules look at all the workers of one mirror together.
# If there are several mirrors, give each one's targets a label `mirror`.
groups:
  - name: bricklog
    rules:
      - alert: BricklogNoWorker
        expr: max by (mirror) (up{job="bricklog"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No worker is running. See journalctl -u 'bricklog@*'."}
      - alert: BricklogPaused
        expr: min by (mirror) (bricklog_phase{phase="paused"}) == 1
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "Nothing is being mirrored. `bricklog status` says why."}
      - alert: BricklogFallingBehind
        expr: min by (mirror) (bricklog_checkpoint_age_seconds) > 900
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The latest checkpoint is {{ $value | humanizeDuration }} old."}
      - alert: BricklogBrakeEngaged
        expr: bricklog_brake_engaged == 1
        labels: {severity: critical}
        annotations: {summary: "A mass removal is waiting. If it is meant, run `bricklog allow`."}
      - alert: BricklogWorkerDown
        expr: up{job="bricklog"} == 0 and on (mirror) up{job="bricklog"} == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The worker on {{ $labels.instance }} is down, but another runs."}
      - alert: BricklogItemsParked
        expr: bricklog_parked_items > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} items keep failing. See `bricklog failures`."}
      - alert: BricklogBrickSilent
        expr: bricklog_brick_phase{phase="silent"} == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.brick }} is down or out of reach."}
      - alert: BricklogUnaccountedRemovals
        expr: delta(bricklog_unaccounted_removals[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: "Names were removed that no changelog accounts for. See `bricklog deleted`."}
