# Prometheus rules for stampede-gateway, and for the library's feature `metrics`. List this file under `rule_files`.
# Each job counts as one fleet.

groups:
  - name: stampede
    rules:
      # By route, so that a busy route cannot hide a sick one.
      - alert: StampedeOriginFailing
        expr: |
          sum by (job, route) (rate(stampede_origin_responses_total{code=~"5xx|error"}[5m]))
            / sum by (job, route) (rate(stampede_origin_responses_total[5m])) > 0.05
          and sum by (job, route) (increase(stampede_origin_responses_total{code=~"5xx|error"}[5m])) >= 5
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of origin calls fail on route {{ $labels.route }}."
          description: They get a 5xx or no answer. Hits and stale entries may hide it from most visitors.

      # Their heads have counted as answers, so the rule above does not see them.
      - alert: StampedeBodiesCut
        expr: |
          sum by (job, route) (rate(stampede_origin_cut_bodies_total[5m]))
            / sum by (job, route) (rate(stampede_origin_responses_total[5m])) > 0.05
          and sum by (job, route) (increase(stampede_origin_cut_bodies_total[5m])) >= 5
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of the origin's bodies are cut on route {{ $labels.route }}."
          description: The origin sends a head, and then hangs up or stalls.

      # Prometheus 3 writes the bound as 1.0.
      - alert: StampedeOriginSlow
        expr: |
          1 - sum by (job, route) (rate(stampede_origin_seconds_bucket{le=~"1|1.0"}[5m]))
            / sum by (job, route) (rate(stampede_origin_seconds_count[5m])) > 0.1
          and sum by (job, route) (increase(stampede_origin_seconds_count[5m])) >= 10
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of origin calls take over 1 s on route {{ $labels.route }}."
          description: The status page lists the paths that cost the origin most.

      - alert: StampedeRefusing
        expr: |
          sum by (job, route) (rate(stampede_route_requests_total{outcome="refused"}[5m]))
            / sum by (job, route) (rate(stampede_route_requests_total[5m])) > 0.01
          and sum by (job, route) (increase(stampede_route_requests_total{outcome="refused"}[5m])) >= 5
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get the cache's own 503 or 504 on route {{ $labels.route }}."
          description: Fills fail or run out of time, or the origin is full and requests get no turn. See the route's queue on the status page.

      # One series for all the bad states, so that a change among them does not restart the wait.
      - alert: StampedeRedisUnhealthy
        expr: sum by (job, instance) (stampede_redis_state{state!~"healthy|unused"}) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has trouble with Redis."
          description: It still answers, but may fill for itself and miss purges. Its status page and its log give the cause.

      - alert: StampedePurgesPending
        expr: stampede_purges_pending > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot tell Redis of its purges."
          description: Other nodes may still serve what it has purged. A restart of this node would lose those purges.

      # Against the route's own last day, since no one ratio suits every site. It ends as that day takes in the new ratio.
      # A route in shadow mode has no hits by design.
      - alert: StampedeHitRatioFell
        expr: |
          sum by (job, route) (rate(stampede_route_requests_total{outcome=~"hit|stale|collapsed"}[10m]))
            / sum by (job, route) (rate(stampede_route_requests_total[10m]))
          < 0.5 * sum by (job, route) (rate(stampede_route_requests_total{outcome=~"hit|stale|collapsed"}[1d]))
            / sum by (job, route) (rate(stampede_route_requests_total[1d]))
          and sum by (job, route) (rate(stampede_route_requests_total[10m])) > 1
          unless sum by (job, route) (rate(stampede_shadow_requests_total[10m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The cache answers only {{ $value | humanizePercentage }} of route {{ $labels.route }}, under half its usual share."
          description: A new cookie or header of the app is the usual cause. The status page names it.

      # One verdict is enough, and it comes only once, since no node shares the path after it.
      - alert: StampedePersonalPage
        expr: sum by (job, route) (increase(stampede_checks_total{verdict="personal"}[1h])) > 0
        labels:
          severity: critical
        annotations:
          summary: "A check found a personal page that the cache could share on route {{ $labels.route }}."
          description: Outside shadow mode, visitors may have got each other's page. No node shares it now. /checks names the path.

      - alert: StampedeStalePage
        expr: sum by (job, route) (increase(stampede_checks_total{verdict="stale"}[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: "A page on route {{ $labels.route }} changed with no purge."
          description: /checks names the path and the entry's age. Have the app purge it, or shorten its lifetime.

      - alert: StampedeReloadFailed
        expr: stampede_reload_failed > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} could not reload its settings."
          description: The old ones hold, and a restart would fail. Its status page and its log give the cause.

      # A job is known by its series, whatever its name. The alert ends a day after the job's last node has gone.
      - alert: StampedeNodeDown
        expr: up == 0 and on (job) group by (job) (last_over_time(stampede_requests_total[1d]))
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Prometheus cannot scrape {{ $labels.instance }}."
          description: The node is down, its admin port is out of reach, or the token is wrong.
