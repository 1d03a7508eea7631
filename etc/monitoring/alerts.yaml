# docs/runbook.md has an entry for each of these.
# Prometheus alert rules. They expect each daemon's /metrics under the job "scheduler-daemon".
groups:
  - name: scheduler-daemon
    rules:
      - alert: SchedulerDown
        expr: (sum(scheduler_workers{state="serving"}) or vector(0)) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No worker can serve requests.
          description: Run `schedctl status`.
      - alert: SchedulerDaemonUnreachable
        expr: up{job="scheduler-daemon"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The daemon at {{ $labels.instance }} does not answer.
      - alert: SchedulerWorkersFailing
        expr: scheduler_workers{state="failing"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Workers at {{ $labels.instance }} cannot serve.
          description: Its log names the cause.
      - alert: SchedulerRequestsFailing
        expr: >-
          sum(rate(scheduler_requests_total{result=~"busy|unavailable|error"}[5m]))
          / sum(rate(scheduler_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of requests fail for reasons other than room.
      - alert: SchedulerFindsNoHost
        expr: >-
          sum(rate(scheduler_requests_total{result="no_valid_host"}[15m]))
          / sum(rate(scheduler_requests_total[15m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of requests find no valid host.
          description: The dashboard shows the rules that reject hosts, and `schedctl why` one instance's fate.
      - alert: SchedulerSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(scheduler_stage_seconds_bucket{stage="total"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The slowest 1% of requests take over a second.
      - alert: SchedulerFeedLagging
        expr: scheduler_feed_lag_seconds > 30
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A worker at {{ $labels.instance }} has not caught up with Redis for 30 seconds.
      - alert: SchedulerHostsDown
        expr: max(scheduler_hosts{state="down"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes are down."
          description: Run `schedctl host list --state down`; disable or retire those that will not return soon.
      - alert: SchedulerLeasesExpiring
        expr: sum(increase(scheduler_expired_leases_total[30m])) > 10
        labels: {severity: warning}
        annotations:
          summary: Claims end without their hosts reporting the instances.
          description: Builds are lost, an agent does not list its instances, or claim_ttl is too short.
      - alert: SchedulerDropsNotifications
        expr: increase(scheduler_dropped_notifications_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The daemon at {{ $labels.instance }} gave up notifications.
      - alert: SchedulerPolicyNotLoaded
        expr: increase(scheduler_policy_errors_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The daemon at {{ $labels.instance }} kept its last good policy.
          description: Run `schedctl config check`.
      - alert: SchedulerFleetNearlyFull
        expr: >-
          max by (resource_class) (scheduler_resource_used)
          / max by (resource_class) (scheduler_resource_capacity) > 0.9
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 90% of {{ $labels.resource_class }} is in use.
      - alert: SchedulerZoneNearlyFull
        expr: >-
          max by (zone, resource_class) (scheduler_zone_resource_used)
          / max by (zone, resource_class) (scheduler_zone_resource_capacity) > 0.9
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 90% of {{ $labels.resource_class }} is in use in the zone {{ $labels.zone }}.
          description: Run `schedctl host list --zone {{ $labels.zone }}`.
      - alert: SchedulerSharedProviderNearlyFull
        expr: >-
          max by (provider, resource_class) (scheduler_shared_provider_used)
          / max by (provider, resource_class) (scheduler_shared_provider_capacity) > 0.9
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 90% of {{ $labels.resource_class }} is in use in the shared provider {{ $labels.provider }}.
      - alert: SchedulerFailoverNotSurvived
        expr: max(scheduler_failover_hosts_not_survived) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The failure of any of {{ $value }} hosts would leave instances with nowhere to restart.
          description: Run `schedctl plan failover`. This needs [capacity] failover_interval.
      - alert: SchedulerReservationLostPlaces
        expr: max(scheduler_lost_reserved_places) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Reservations have lost {{ $value }} places, and no other host has room for them.
          description: Run `schedctl reservation list`.
      - alert: SchedulerOmitsSeries
        expr: max by (metric) (scheduler_omitted_series) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} series of {{ $labels.metric }} are left out."
          description: The fullest are kept. `schedctl status -f json` has them all.
