# Alert rules for Prometheus. `promtool test rules alerts.test.yml` checks them.
groups:
  - name: berth
    rules:
      - alert: BerthNoLeader
        expr: absent(berth_controller_leader == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No controller leads, so nothing is booked or started"
          description: "Running jobs go on. Run `berth cluster status`, and start the controllers that are down."

      - alert: BerthControllerDown
        expr: up{job="berth-controller"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The controller at {{ $labels.instance }} does not answer"
          description: "Start it. If its disk is lost, use `berth cluster replace`."

      - alert: BerthControllerOutOfTouch
        expr: berth_controller_in_touch == 0 and on () berth_controller_leader == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The controller at {{ $labels.instance }} is not following the leader"
          description: "Check its network and its log. Until then the group can lose one member less."

      - alert: BerthMemberTrouble
        expr: berth_controller_trouble == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The controller at {{ $labels.instance }} differs from the others, was rolled back, or has moved"
          description: "`berth cluster status` says which, and what mends it."

      - alert: BerthMemberRebuilt
        expr: berth_controller_rebuilt == 1 unless berth_controller_rebuilt offset 1d == 1
        labels: { severity: warning }
        annotations:
          summary: "The controller at {{ $labels.instance }} has been rebuilt from a snapshot"
          description: "Its log says why. If its ledger differed, run `berth audit`, and keep its old database."

      - alert: BerthFrequentElections
        expr: max(delta(berth_raft_term[15m]) and berth_raft_term offset 15m) > 5
        labels: { severity: warning }
        annotations:
          summary: "There have been more than five elections in 15 minutes"
          description: "Look for a slow disk, a busy host or a lossy network between the controllers."

      - alert: BerthSlowDisk
        expr: histogram_quantile(0.99, rate(berth_store_sync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Syncs take over 100 ms at {{ $labels.instance }}"
          description: "Every write waits for them. Give the data folder an SSD of its own."

      - alert: BerthDiskNearlyFull
        expr: berth_store_free_bytes / berth_store_disk_bytes < 0.1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Under a tenth of the disk is free at {{ $labels.instance }}"
          description: "A controller stops when it cannot write. Free some space."

      - alert: BerthCertificateNotRenewed
        expr: berth_certificate_left_seconds / berth_certificate_life_seconds < 0.25
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The certificate of {{ $labels.instance }} has not been renewed"
          description: "Its log says why. The cluster signs nothing until `berth cert entrust` has given it the CA."

      - alert: BerthCaExpiring
        expr: min(berth_ca_left_seconds) < 180 * 86400
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The cluster's CA expires in {{ $value | humanizeDuration }}"
          description: "Every certificate ends with it. Move to a new one with `berth cert rotate`, and finish that."

      - alert: BerthCaAboutToExpire
        expr: min(berth_ca_left_seconds) < 14 * 86400
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The cluster's CA expires in {{ $value | humanizeDuration }}"
          description: "Nobody can call the cluster after that. Run `berth cert rotate` now, and finish it."

      - alert: BerthSlowWrites
        expr: histogram_quantile(0.99, sum by (le) (rate(berth_write_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Writes take over a second"
          description: "Compare the times of syncs and of the scheduler's turns on the dashboard."

      - alert: BerthTimeDisputed
        expr: berth_time_disputed == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The clocks are far from ledger time, so nothing ends by time and bookings may wait"
          description: "Mend the clocks, or if they are right, run `berth cluster accept-time`."

      - alert: BerthPlanRefused
        expr: increase(berth_refused_plans_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The ledger refused a plan at {{ $labels.instance }}"
          description: "This is a bug. If the other controllers took the plan, this one differs: see `berth cluster status`. Run `berth audit`, and keep the logs."

      - alert: BerthPromisesBroken
        expr: sum by (cause) (increase(berth_promise_exceptions_total[15m])) > 0
        labels: { severity: info }
        annotations:
          summary: "Promised starts were missed because of {{ $labels.cause }}"
          description: "`berth why ID` gives each booking's history."

      - alert: BerthNodeSilent
        expr: max by (node) (berth_node_not_up{state="silent"})
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The node {{ $labels.node }} is silent"
          description: "Start its agent, or free its jobs' other nodes with `berth node dead`."

      - alert: BerthManyNodesSilent
        expr: sum(berth_nodes{state="silent"}) > 2 and sum(berth_nodes{state="silent"}) > 0.2 * sum(berth_nodes)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Over a fifth of the nodes are silent"
          description: "Suspect the network, the power or the certificates before the nodes."

      - alert: BerthGpuFault
        expr: max by (node) (berth_node_faulty_gpus)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The node {{ $labels.node }} has GPUs out of service"
          description: "`berth gpus` gives each one's reason, and `berth resume` ends a drain."

      - alert: BerthIdleGpus
        expr: max by (user) (berth_user_idle_gpus) > 0 and on () sum(berth_allocations{state=~"queued|booked"}) > 0
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.user }} holds idle GPUs while others wait"
          description: "`berth gpus --idle` lists them."

      - alert: BerthLongWait
        expr: max(berth_longest_wait_seconds) > 86400
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "A job has waited over a day for devices"
          description: "`berth list --state queued,booked` gives the reasons."
