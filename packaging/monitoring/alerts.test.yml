# For `promtool test rules`. Each alert has a node that is ill, and one that is nearly so.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="well", job="spillway"}', values: 1x30}
      - {series: 'up{instance="ill", job="spillway"}', values: 1x20 0x10}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="SpillwayDown", alertstate="firing", severity="critical", instance="ill", job="spillway"}'
            value: 1
  - interval: 1m
    input_series:
      - {series: 'spillway_healthy{instance="well"}', values: 1x29 0}
      - {series: 'spillway_healthy{instance="ill"}', values: 1x20 0x10}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="SpillwayUnhealthy", alertstate="firing", severity="critical", instance="ill"}'
            value: 1
  - interval: 1m
    input_series:
      - {series: 'spillway_uptime_seconds{instance="well"}', values: 0+60x20 0+60x9}
      - {series: 'spillway_uptime_seconds{instance="ill"}', values: 0+60x20 5 4 3 60+60x6}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="SpillwayRestarting", alertstate="firing", severity="critical", instance="ill"}'
            value: 1
  - interval: 1m
    input_series:
      - {series: 'spillway_dropped_packets_total{instance="well", reason="over_share"}', values: 7x30}
      - {series: 'spillway_dropped_packets_total{instance="ill", reason="over_share"}', values: 0x28 9 9}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="SpillwayOutOfRoom", alertstate="firing", severity="critical", instance="ill"}'
            value: 1
  - interval: 1m
    input_series:
      - {series: 'spillway_dropped_packets_total{instance="well", reason="expired"}', values: 7x30}
      - {series: 'spillway_dropped_packets_total{instance="ill", reason="expired"}', values: 0x28 9 9}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="SpillwayPacketsExpiring", alertstate="firing", severity="critical", instance="ill", reason="expired"}'
            value: 1
  - interval: 1m
    input_series:
      - {series: 'spillway_kernel_dropped_packets_total{instance="well", reason="rx_ring_full"}', values: 7x30}
      - {series: 'spillway_kernel_dropped_packets_total{instance="ill", reason="rx_ring_full"}', values: 0x28 9 9}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="SpillwayFallingBehind", alertstate="firing", severity="critical", instance="ill"}'
            value: 1
  - interval: 1m
    input_series:
      - {series: 'spillway_dropped_packets_total{instance="well", reason="truncated"}', values: 0x28 9 9}
      - {series: 'spillway_dropped_packets_total{instance="ill", reason="truncated"}', values: 0+5x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="SpillwayUnusablePackets", alertstate="firing", severity="warning", instance="ill"}'
            value: 1
  - interval: 1m
    input_series:
      - {series: 'spillway_kernel_dropped_packets_total{instance="well", reason="not_allowed"}', values: 0x28 9 9}
      - {series: 'spillway_kernel_dropped_packets_total{instance="ill", reason="not_allowed"}', values: 0+5x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="SpillwayUnknownSource", alertstate="firing", severity="warning", instance="ill", reason="not_allowed"}'
            value: 1
  - interval: 1m
    input_series:
      - {series: 'spillway_feedback_total{instance="well", kind="resend"}', values: 7x30}
      - {series: 'spillway_feedback_total{instance="ill", kind="resend"}', values: 0x20 1x9}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="SpillwaySendersResend", alertstate="firing", severity="warning", instance="ill", kind="resend"}'
            value: 1
  - interval: 1m
    input_series:
      - {series: 'spillway_pool_fill_ratio{instance="well"}', values: 0x29 0.85}
      - {series: 'spillway_pool_fill_ratio{instance="ill"}', values: 0x20 0.85x9}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="SpillwayPoolFilling", alertstate="firing", severity="warning", instance="ill"}'
            value: 1
  - interval: 1m
    input_series:
      - {series: 'spillway_worker_busy_seconds_total{instance="well", worker="0"}', values: 0+30x30}
      - {series: 'spillway_worker_busy_seconds_total{instance="ill", worker="0"}', values: 0+55x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="SpillwayWorkerBusy", alertstate="firing", severity="warning", instance="ill", worker="0"}'
            value: 1
  - interval: 1m
    input_series:
      - {series: 'spillway_config_last_reload_successful{instance="well"}', values: 1x28 0 0}
      - {series: 'spillway_config_last_reload_successful{instance="ill"}', values: 1x20 0x9}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="SpillwayReloadFailed", alertstate="firing", severity="warning", instance="ill"}'
            value: 1
  - interval: 1m
    input_series:
      - {series: 'spillway_echo_silent_destinations{instance="well"}', values: 0x28 1 1}
      - {series: 'spillway_echo_silent_destinations{instance="ill"}', values: 0x20 1x9}
      - {series: 'spillway_echo_window_limited_seconds_total{instance="well"}', values: 0+3x30}
      - {series: 'spillway_echo_window_limited_seconds_total{instance="ill"}', values: 0+30x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="SpillwaySilentDestination", alertstate="firing", severity="warning", instance="ill"}'
            value: 1
          - labels: 'ALERTS{alertname="SpillwayWindowLimits", alertstate="firing", severity="warning", instance="ill"}'
            value: 1
  - interval: 1m
    input_series:
      - {series: 'spillway_prefix_announced{instance="well", prefix="198.18.2.0/24"}', values: 1x29 0}
      - {series: 'spillway_prefix_announced{instance="ill", prefix="198.18.2.0/24"}', values: 1x10 0x19}
      - {series: 'spillway_prefix_announced{instance="ill", prefix="198.18.5.0/24"}', values: 0x30}
      - {series: 'spillway_prefix_announced{instance="half", prefix="198.18.2.0/24"}', values: 1x30}
      - {series: 'spillway_prefix_announced{instance="half", prefix="198.18.5.0/24"}', values: 0x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="SpillwayServesNothing", alertstate="firing", severity="critical", instance="ill"}'
            value: 1
          - labels: 'ALERTS{alertname="SpillwayNetworkNotServed", alertstate="firing", severity="warning", instance="half", prefix="198.18.5.0/24"}'
            value: 1
  - interval: 1m
    input_series:
      - {series: 'spillway_prefix_announced{instance="well", prefix="198.18.2.0/24"}', values: 1x30}
      - {series: 'spillway_prefix_announced{instance="ill", prefix="198.18.2.0/24"}', values: 1x30}
      - {series: 'spillway_received_packets_total{instance="well"}', values: 0+1x30}
      - {series: 'spillway_received_packets_total{instance="ill"}', values: 7x30}
      - {series: 'spillway_received_packets_total{instance="deflecting"}', values: 7x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="SpillwayNoTraffic", alertstate="firing", severity="warning", instance="ill"}'
            value: 1
  - interval: 1m
    input_series:
      - {series: 'spillway_losses_total{instance="well", place="before_node"}', values: 0+1x30}
      - {series: 'spillway_losses_total{instance="ill", place="after_node"}', values: 0x20 1x9}
      - {series: 'spillway_losses_total{instance="observer", place="after_node"}', values: 0+1x30}
      - {series: 'spillway_observing{instance="ill"}', values: 0x30}
      - {series: 'spillway_observing{instance="observer"}', values: 1x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="SpillwayLossAfterNode", alertstate="firing", severity="warning", instance="ill", place="after_node"}'
            value: 1
