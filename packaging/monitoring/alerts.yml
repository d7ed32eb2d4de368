# Prometheus alert rules. SpillwayDown expects the scrape job to be called spillway.
groups:
  - name: spillway
    rules:
      - alert: SpillwayDown
        expr: up{job="spillway"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The node does not answer
          description: See systemctl status and the journal. Traffic that the switch still sends to it is lost.
      - alert: SpillwayUnhealthy
        expr: spillway_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The node is paused or drained, has no carrier, needs a restart, serves nothing, or loses much traffic
          description: spill-node status says which. If it cannot send, it holds packets until they expire.
      - alert: SpillwayServesNothing
        expr: max without (prefix) (spillway_prefix_announced) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The node announces none of its networks, so it protects nothing
          description: spill-node status says why each is withdrawn.
      - alert: SpillwayNetworkNotServed
        expr: spillway_prefix_announced == 0 and ignoring (prefix) max without (prefix) (spillway_prefix_announced) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The node has withdrawn one of its networks
          description: spill-node status says why. Unless another node serves it, its traffic is not protected.
      - alert: SpillwayNoTraffic
        expr: increase(spillway_received_packets_total[15m]) == 0 and (max without (prefix) (spillway_prefix_announced) == 1 or spillway_observing == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The node announces networks or observes, and gets no packets
          description: Unless the node is a spare or the link is idle, check the BGP session and the switch's steering rule or mirror.
      - alert: SpillwayLossAfterNode
        expr: increase(spillway_losses_total{place="after_node"}[15m]) > 0 unless ignoring (place) spillway_observing == 1
        labels: {severity: warning}
        annotations:
          summary: Senders resend packets that had passed the node
          description: spill-node report names the networks. Look at the drop counters of the switches on the way there.
      - alert: SpillwayRestarting
        expr: resets(spillway_uptime_seconds[15m]) > 2
        labels: {severity: critical}
        annotations:
          summary: The node keeps restarting
          description: The journal says why. A crash loses what was held.
      - alert: SpillwayOutOfRoom
        expr: sum without (reason) (increase(spillway_dropped_packets_total{reason=~"pool_full|over_share|too_many_queues"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: The node has refused packets for want of room
          description: spill-node episodes names the destination and the flows. Raise pool, or add a node.
      - alert: SpillwayPacketsExpiring
        expr: increase(spillway_dropped_packets_total{reason="expired"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: A destination did not clear within max_hold
          description: spill-node episodes says which, and for how long it was paused.
      - alert: SpillwayFallingBehind
        expr: sum without (reason) (increase(spillway_kernel_dropped_packets_total{reason=~"rx_dropped|rx_ring_full"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Packets came faster than a worker took them
          description: Run spill-node doctor, and see whether one RX queue has all the traffic.
      - alert: SpillwayUnusablePackets
        expr: sum without (reason) (rate(spillway_dropped_packets_total{reason=~"truncated|malformed|fragmented|not_roce|send_failed"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The node gets packets that it cannot send on
          description: spill-node capture --only dropped shows them. Most often the switch truncates, or an MTU is too small.
      - alert: SpillwayUnknownSource
        expr: rate(spillway_kernel_dropped_packets_total{reason="not_allowed"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Something outside allow_from sends to the node
          description: If it is a switch, add it and reload.
      - alert: SpillwaySendersResend
        expr: increase(spillway_feedback_total{kind="resend"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Senders resend what the node holds
          description: Their receivers are go-back-N, which bounce feedback cannot help. Route their traffic through the node, or use credit.
      - alert: SpillwaySilentDestination
        expr: spillway_echo_silent_destinations > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A receiver's pings cannot be trusted, so nothing protects its packets
          description: spill-node status names it, and says whether ICMP is blocked, filtered or limited.
      - alert: SpillwayWindowLimits
        expr: rate(spillway_echo_window_limited_seconds_total[5m]) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The limit on the window holds flows back on a path that has no queue
          description: spill-node status names the receivers. Raise the window setting, or remove it.
      - alert: SpillwayPoolFilling
        expr: spillway_pool_fill_ratio > 0.7
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The pool stays nearly full
          description: spill-node top shows the destinations that hold it.
      - alert: SpillwayWorkerBusy
        expr: rate(spillway_worker_busy_seconds_total[5m]) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A worker has little time to spare
          description: Add RX queues and workers.
      - alert: SpillwayReloadFailed
        expr: spillway_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The config file is wrong, and the next start would fail
          description: spill-node check gives the line.
