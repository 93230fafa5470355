# Each rule fires when it should, and keeps quiet in the nearest case when it should not. Samples are a minute apart.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: an election is not an outage, and a lasting loss of the leader is
    interval: 1m
    input_series:
      - { series: 'berth_controller_leader{instance="a"}', values: 1x4 0x10 }
      - { series: 'berth_controller_leader{instance="b"}', values: 0x5 1x3 0x5 }
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthNoLeader", alertstate="firing"})
        eval_time: 6m
        exp_samples: []
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthNoLeader", alertstate="firing"})
        eval_time: 12m
        exp_samples: [{ labels: '{}', value: 1 }]

  - name: no controller at all is no leader
    interval: 1m
    input_series:
      - { series: 'up{job="berth-controller", instance="a"}', values: 0x10 }
      - { series: 'up{job="other", instance="b"}', values: 0x10 }
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthControllerDown", alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthControllerDown", alertstate="firing"})
        eval_time: 3m
        exp_samples: [{ labels: '{instance="a", job="berth-controller"}', value: 1 }]
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthNoLeader", alertstate="firing"})
        eval_time: 3m
        exp_samples: [{ labels: '{}', value: 1 }]

  - name: a follower is out of touch only while there is a leader to follow
    interval: 1m
    input_series:
      - { series: 'berth_controller_in_touch{instance="a"}', values: 0x20 }
      - { series: 'berth_controller_leader{instance="b"}', values: 0x9 1x10 }
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthControllerOutOfTouch", alertstate="firing"})
        eval_time: 8m
        exp_samples: []
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthControllerOutOfTouch", alertstate="firing"})
        eval_time: 14m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }]

  - name: a new member that learns the term is no storm of elections
    interval: 1m
    input_series:
      - { series: 'berth_raft_term{instance="a"}', values: 40x29 41+1x15 }
      - { series: 'berth_raft_term{instance="new"}', values: _x18 0 40x10 }
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthFrequentElections", alertstate="firing"})
        eval_time: 25m
        exp_samples: []
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthFrequentElections", alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: '{}', value: 1 }]

  - name: slow syncs
    interval: 1m
    input_series:
      - { series: 'berth_store_sync_seconds_bucket{instance="a", le="0.064"}', values: 0+60x10 600x30 }
      - { series: 'berth_store_sync_seconds_bucket{instance="a", le="0.512"}', values: 0+60x41 }
      - { series: 'berth_store_sync_seconds_bucket{instance="a", le="+Inf"}', values: 0+60x41 }
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthSlowDisk", alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthSlowDisk", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }]

  - name: slow writes
    interval: 1m
    input_series:
      - { series: 'berth_write_seconds_bucket{instance="a", le="0.512"}', values: 0+60x10 600x30 }
      - { series: 'berth_write_seconds_bucket{instance="a", le="4.096"}', values: 0+60x41 }
      - { series: 'berth_write_seconds_bucket{instance="a", le="+Inf"}', values: 0+60x41 }
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthSlowWrites", alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthSlowWrites", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{}', value: 1 }]

  - name: a disk fills
    interval: 1m
    input_series:
      - { series: 'berth_store_free_bytes{instance="a"}', values: 11x9 9x10 }
      - { series: 'berth_store_disk_bytes{instance="a"}', values: 100x20 }
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthDiskNearlyFull", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthDiskNearlyFull", alertstate="firing"})
        eval_time: 16m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }]

  - name: one certificate is renewed, and one is not
    interval: 1m
    input_series:
      - { series: 'berth_certificate_left_seconds{instance="a"}', values: 60-1x10 100-1x49 }
      - { series: 'berth_certificate_left_seconds{instance="b"}', values: 60-1x60 }
      - { series: 'berth_certificate_life_seconds{instance="a"}', values: 100x60 }
      - { series: 'berth_certificate_life_seconds{instance="b"}', values: 100x60 }
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthCertificateNotRenewed", alertstate="firing"})
        eval_time: 39m
        exp_samples: []
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthCertificateNotRenewed", alertstate="firing"})
        eval_time: 45m
        exp_samples: [{ labels: '{instance="b"}', value: 1 }]

  - name: the CA nears its end, and is then rotated
    interval: 1m
    input_series:
      - { series: 'berth_ca_left_seconds{instance="a"}', values: 15638400x9 15465600x9 1123200x9 315360000x9 }
      - { series: 'berth_ca_left_seconds{instance="b"}', values: 15638400x9 15465600x9 1123200x9 315360000x9 }
    promql_expr_test:
      - expr: count by (severity) (ALERTS{alertname=~"BerthCa.*", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: count by (severity) (ALERTS{alertname=~"BerthCa.*", alertstate="firing"})
        eval_time: 19m
        exp_samples: [{ labels: '{severity="warning"}', value: 1 }]
      - expr: count by (severity) (ALERTS{alertname=~"BerthCa.*", alertstate="firing"})
        eval_time: 29m
        exp_samples: [{ labels: '{severity="warning"}', value: 1 }, { labels: '{severity="critical"}', value: 1 }]
      - expr: count by (severity) (ALERTS{alertname=~"BerthCa.*", alertstate="firing"})
        eval_time: 31m
        exp_samples: []

  - name: the clocks jump
    interval: 1m
    input_series:
      - { series: 'berth_time_disputed{instance="a"}', values: 0x4 1x5 }
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthTimeDisputed", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthTimeDisputed", alertstate="firing"})
        eval_time: 7m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }]

  - name: a member's trouble is reported if it lasts, and its rebuild for a day
    interval: 1m
    input_series:
      - { series: 'berth_controller_trouble{instance="a"}', values: 0 1 0 1 1 1 0x1500 }
      - { series: 'berth_controller_rebuilt{instance="a"}', values: 0x5 1x1500 }
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthMemberTrouble", alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthMemberTrouble", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }]
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthMemberRebuilt", alertstate="firing"})
        eval_time: 7m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }]
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthMemberRebuilt", alertstate="firing"})
        eval_time: 25h
        exp_samples: []

  - name: one refused plan is reported, for a while
    interval: 1m
    input_series:
      - { series: 'berth_refused_plans_total{instance="a"}', values: 0x4 1x30 }
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthPlanRefused", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthPlanRefused", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{ labels: '{instance="a"}', value: 1 }]
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthPlanRefused", alertstate="firing"})
        eval_time: 25m
        exp_samples: []

  - name: a broken promise is reported with its cause
    interval: 1m
    input_series:
      - { series: 'berth_promise_exceptions_total{cause="outage"}', values: 0x4 1x5 }
      - { series: 'berth_promise_exceptions_total{cause="lost_hardware"}', values: 3x10 }
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthPromisesBroken", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthPromisesBroken", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{ labels: '{cause="outage"}', value: 1 }]

  - name: a silent node is reported across a failover, and a drained one is not
    interval: 1m
    input_series:
      - { series: 'berth_node_not_up{instance="a", node="n1", state="silent"}', values: 1x2 stale }
      - { series: 'berth_node_not_up{instance="b", node="n1", state="silent"}', values: _x3 1x10 }
      - { series: 'berth_node_not_up{instance="a", node="n2", state="drained"}', values: 1x10 }
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthNodeSilent", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthNodeSilent", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{ labels: '{node="n1"}', value: 1 }]

  - name: two nodes of four are no mass outage, and three are
    interval: 1m
    input_series:
      - { series: 'berth_nodes{state="silent"}', values: 2x4 3x5 }
      - { series: 'berth_nodes{state="up"}', values: 2x4 1x5 }
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthManyNodesSilent", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthManyNodesSilent", alertstate="firing"})
        eval_time: 8m
        exp_samples: [{ labels: '{}', value: 1 }]

  - name: three nodes of a hundred are no mass outage
    interval: 1m
    input_series:
      - { series: 'berth_nodes{state="silent"}', values: 3x10 }
      - { series: 'berth_nodes{state="up"}', values: 97x10 }
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthManyNodesSilent", alertstate="firing"})
        eval_time: 8m
        exp_samples: []

  - name: a quarantine that lifts by itself is not reported
    interval: 1m
    input_series:
      - { series: 'berth_node_faulty_gpus{node="n1"}', values: 1x20 }
      - { series: 'berth_node_faulty_gpus{node="n2"}', values: 1x5 stale }
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthGpuFault", alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthGpuFault", alertstate="firing"})
        eval_time: 16m
        exp_samples: [{ labels: '{node="n1"}', value: 1 }]

  - name: idle GPUs matter once somebody waits
    interval: 1m
    input_series:
      - { series: 'berth_user_idle_gpus{user="ana"}', values: 4x150 }
      - { series: 'berth_user_idle_gpus{user="ben"}', values: 0x150 }
      - { series: 'berth_allocations{state="booked"}', values: 0x79 1x70 }
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthIdleGpus", alertstate="firing"})
        eval_time: 75m
        exp_samples: []
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthIdleGpus", alertstate="firing"})
        eval_time: 145m
        exp_samples: [{ labels: '{user="ana"}', value: 1 }]

  - name: a long wait
    interval: 1m
    input_series:
      - { series: 'berth_longest_wait_seconds', values: 85200+60x40 }
    promql_expr_test:
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthLongWait", alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="BerthLongWait", alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: '{}', value: 1 }]
