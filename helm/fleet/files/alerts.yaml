# docs/monitoring.md says what to do about each. The chart puts its own label matcher into the braces.
groups:
  - name: fleet
    rules:
      - alert: FleetNoLeader
        expr: absent(fleet_leader{SCOPE} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No driver leads, so nothing is reconciled.
      - alert: FleetPartitionsUnserved
        # A leader without a coordinator has no figure to give.
        expr: >-
          max by (namespace) (fleet_partitions_unserved{SCOPE}) > 0
          or (max by (namespace) (fleet_leader{SCOPE}) == 1 unless on (namespace) fleet_partitions_unserved{SCOPE})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Some tenants have no shard, and are not reconciled.
      - alert: FleetShardsMissing
        expr: max by (namespace) (fleet_shards_wanted{SCOPE} - fleet_shards{SCOPE}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of the wanted shards have not started."
      - alert: FleetActorsRestarting
        expr: sum by (namespace, role) (increase(fleet_actor_restarts_total{SCOPE}[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.role }} keeps having to be replaced.
      - alert: FleetQueueSlow
        expr: histogram_quantile(0.9, sum by (namespace, le) (rate(fleet_queue_wait_seconds_bucket{SCOPE}[5m]))) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One change in ten waits more than 10 s for its reconcile.
      - alert: FleetReconcilesFailing
        expr: >-
          sum by (namespace, kind) (rate(fleet_reconcile_errors_total{SCOPE}[5m]))
          / sum by (namespace, kind) (rate(fleet_reconcile_seconds_count{SCOPE}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.kind }} reconciles fail."
      - alert: FleetRequestsRefused
        expr: sum by (namespace, verb, kind) (rate(fleet_api_requests_total{SCOPE, code=~"401|403"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server refuses to let Fleet {{ $labels.verb }} {{ $labels.kind }}.
      - alert: FleetApiServerFailing
        expr: >-
          sum by (namespace) (rate(fleet_api_requests_total{SCOPE, code=~"0|429|5.."}[5m]))
          / sum by (namespace) (rate(fleet_api_requests_total{SCOPE}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are throttled, fail or get no answer."
      - alert: FleetSynthesisBacklog
        expr: >-
          max by (namespace) (fleet_permits_waiting{SCOPE, limit="syntheses"}) > 0
          and max by (namespace) (eno_free_synthesis_slots{SCOPE}) <= 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} compositions wait for a permit to synthesize."
      - alert: FleetSynthesesFailing
        expr: >-
          sum by (namespace, synthesizer) (rate(eno_synthesis_result_total{SCOPE, result="timeout"}[15m]))
          / sum by (namespace, synthesizer) (rate(eno_synthesis_result_total{SCOPE}[15m])) > 0.25
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs of {{ $labels.synthesizer }} fail."
      - alert: FleetCompositionsStuck
        expr: max by (namespace, synthesizer, owner) (eno_compositions_stuck_reconciling_total{SCOPE}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} compositions of {{ or $labels.synthesizer "a missing synthesizer" }} make no progress.'
      - alert: FleetCompositionsUnhealthy
        # One that is still starting for the first time is no alarm.
        expr: >-
          sum by (namespace, health) (max by (namespace, health, was_healthy) (
          fleet_unhealthy_compositions{SCOPE, was_healthy="true"}
          or fleet_unhealthy_compositions{SCOPE, health="Degraded"})) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} compositions are {{ $labels.health }}; `fleet status` names the first."
      - alert: FleetRolloutHalted
        expr: max by (namespace, synthesizer) (fleet_rollout_state{SCOPE, state="Halted"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The rollout of {{ $labels.synthesizer }} has halted, and waits for a decision.
      - alert: FleetSettingInvalid
        expr: max by (namespace) (fleet_held{SCOPE, cause="invalid"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} compositions are held by a rollout or freeze setting that does not parse."
      - alert: FleetDeletionHeld
        expr: max by (namespace) (fleet_held{SCOPE, cause="brake"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The deletion brake holds {{ $value }} compositions.
      - alert: FleetClusterAway
        expr: max by (namespace, status) (fleet_target_clusters{SCOPE, status!="Ready"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} target clusters are {{ $labels.status }}, and get no changes or repairs."
      - alert: FleetNotificationsFailing
        expr: >-
          sum by (namespace) (increase(fleet_notifications_total{SCOPE, result="failed"}[10m])) > 0
          unless sum by (namespace) (increase(fleet_notifications_total{SCOPE, result="posted"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The webhook of --notify takes no message.
      - alert: FleetPausedTooLong
        expr: max by (namespace) (fleet_held{SCOPE, cause="pause"}) > 0
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} objects are paused, and a pause has been in force for four hours."
      - alert: FleetResourcesAbandoned
        expr: sum by (namespace) (fleet_abandoned_resources{SCOPE}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} resources are claimed by an owner that no longer exists."
