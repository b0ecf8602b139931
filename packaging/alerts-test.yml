# promtool test rules packaging/alerts-test.yml
rule_files: [alerts.yml]
tests:
  - name: a sound worker and its standby raise nothing
    interval: 1m
    input_series:
      - {series: 'up{job="bricklog", instance="a"}', values: 1+0x30}
      - {series: 'up{job="bricklog", instance="b"}', values: 1+0x30}
      - {series: 'bricklog_phase{phase="paused", instance="a"}', values: 0+0x30}
      - {series: 'bricklog_phase{phase="paused", instance="b"}', values: 1+0x30}
      - {series: 'bricklog_checkpoint_age_seconds{instance="a"}', values: 20+0x30}
      - {series: 'bricklog_checkpoint_age_seconds{instance="b"}', values: 9000+0x30}
      - {series: 'bricklog_unaccounted_removals{instance="a"}', values: 5+0x30}
      - {series: 'bricklog_parked_items{instance="a"}', values: 1+0x5 0+0x24}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}
  - name: each fault raises its own alert
    interval: 1m
    input_series:
      - {series: 'up{job="bricklog", mirror="lost"}', values: 0+0x30}
      - {series: 'up{job="bricklog", mirror="sick", instance="a"}', values: 1+0x30}
      - {series: 'up{job="bricklog", mirror="sick", instance="b"}', values: 0+0x30}
      - {series: 'bricklog_phase{phase="paused", mirror="sick"}', values: 1+0x30}
      - {series: 'bricklog_checkpoint_age_seconds{mirror="sick"}', values: 0+60x30}
      - {series: 'bricklog_brake_engaged{mirror="sick"}', values: 0+0x28 1 1}
      - {series: 'bricklog_parked_items{mirror="sick"}', values: 3+0x30}
      - {series: 'bricklog_brick_phase{phase="silent", brick="/b", mirror="sick"}', values: 1+0x30}
      - {series: 'bricklog_unaccounted_removals{mirror="sick"}', values: 0+0x20 9+0x9}
    promql_expr_test:
      - expr: count by (alertname, mirror) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="BricklogNoWorker", mirror="lost"}', value: 1}
          - {labels: '{alertname="BricklogPaused", mirror="sick"}', value: 1}
          - {labels: '{alertname="BricklogFallingBehind", mirror="sick"}', value: 1}
          - {labels: '{alertname="BricklogBrakeEngaged", mirror="sick"}', value: 1}
          - {labels: '{alertname="BricklogWorkerDown", mirror="sick"}', value: 1}
          - {labels: '{alertname="BricklogItemsParked", mirror="sick"}', value: 1}
          - {labels: '{alertname="BricklogBrickSilent", mirror="sick"}', value: 1}
          - {labels: '{alertname="BricklogUnaccountedRemovals", mirror="sick"}', value: 1}
    alert_rule_test:
      - alertname: BricklogFallingBehind
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, mirror: sick}
            exp_annotations: {summary: "The latest checkpoint is 30m 0s old."}
