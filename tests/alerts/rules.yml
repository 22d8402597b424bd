# Unit tests of deploy/alerts.yml. scripts/check-alerts runs them.

rule_files: [../../deploy/alerts.yml]

tests:
  - name: a failing route alerts beside a busy one, and a stray error does not
    interval: 1m
    input_series:
      - { series: 'stampede_origin_responses_total{job="shop",route="default",code="2xx"}', values: 0+6000x30 }
      - { series: 'stampede_origin_responses_total{job="shop",route="default",code="5xx"}', values: 0+6x30 }
      - { series: 'stampede_origin_responses_total{job="shop",route="default",code="4xx"}', values: 0+900x30 }
      - { series: 'stampede_origin_responses_total{job="shop",route="pay",code="5xx"}', values: 0+10x10 100x19 }
      - { series: 'stampede_origin_responses_total{job="shop",route="pay",code="error"}', values: 0+10x10 100x19 }
      - { series: 'stampede_origin_responses_total{job="shop",route="rare",code="5xx"}', values: 0x6 1x23 }
    alert_rule_test:
      - { alertname: StampedeOriginFailing, eval_time: 2m }
      - alertname: StampedeOriginFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: shop, route: pay, severity: critical }
            exp_annotations:
              summary: 100% of origin calls fail on route pay.
              description: They get a 5xx or no answer. Hits and stale entries may hide it from most visitors.
      - { alertname: StampedeOriginFailing, eval_time: 16m }

  - name: a slow route alerts, however its bound is written
    interval: 1m
    input_series:
      - { series: 'stampede_origin_seconds_bucket{job="shop",route="default",le="1"}', values: 0+95x20 }
      - { series: 'stampede_origin_seconds_count{job="shop",route="default"}', values: 0+100x20 }
      - { series: 'stampede_origin_seconds_bucket{job="shop",route="pay",le="1"}', values: 0x20 }
      - { series: 'stampede_origin_seconds_bucket{job="shop",route="pay",le="10"}', values: 0+20x20 }
      - { series: 'stampede_origin_seconds_count{job="shop",route="pay"}', values: 0+20x20 }
      - { series: 'stampede_origin_seconds_bucket{job="shop",route="search",le="1.0"}', values: 0+10x20 }
      - { series: 'stampede_origin_seconds_count{job="shop",route="search"}', values: 0+20x20 }
      - { series: 'stampede_origin_seconds_bucket{job="shop",route="rare",le="1"}', values: 0x20 }
      - { series: 'stampede_origin_seconds_count{job="shop",route="rare"}', values: 0+1x20 }
    alert_rule_test:
      - { alertname: StampedeOriginSlow, eval_time: 4m }
      - alertname: StampedeOriginSlow
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: shop, route: pay, severity: warning }
            exp_annotations:
              summary: 100% of origin calls take over 1 s on route pay.
              description: The status page lists the paths that cost the origin most.
          - exp_labels: { job: shop, route: search, severity: warning }
            exp_annotations:
              summary: 50% of origin calls take over 1 s on route search.
              description: The status page lists the paths that cost the origin most.

  - name: refusals alert once they are over 1% of a route
    interval: 1m
    input_series:
      - { series: 'stampede_route_requests_total{job="shop",route="default",outcome="hit"}', values: 0+6000x10 }
      - { series: 'stampede_route_requests_total{job="shop",route="default",outcome="refused"}', values: 0+6x10 }
      - { series: 'stampede_route_requests_total{job="shop",route="sale",outcome="hit"}', values: 0+90x10 }
      - { series: 'stampede_route_requests_total{job="shop",route="sale",outcome="refused"}', values: 0+10x10 }
      - { series: 'stampede_route_requests_total{job="shop",route="rare",outcome="refused"}', values: 0x6 1x3 }
    alert_rule_test:
      - alertname: StampedeRefusing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: shop, route: sale, severity: critical }
            exp_annotations:
              summary: 10% of requests get the cache's own 503 or 504 on route sale.
              description: Fills fail or run out of time, or the origin is full and requests get no turn. See the route's queue on the status page.

  - name: a Redis that swings between bad states alerts, and a blip or no Redis does not
    interval: 1m
    input_series:
      - { series: 'stampede_redis_state{job="shop",instance="a",state="down"}', values: 1 0 1 0 0 }
      - { series: 'stampede_redis_state{job="shop",instance="a",state="degraded"}', values: 0 1 0 1 0 }
      - { series: 'stampede_redis_state{job="shop",instance="b",state="healthy"}', values: 1 1 1 0 1 }
      - { series: 'stampede_redis_state{job="shop",instance="b",state="down"}', values: 0 0 0 1 0 }
      - { series: 'stampede_redis_state{job="blog",instance="c",state="unused"}', values: 1x4 }
    alert_rule_test:
      - alertname: StampedeRedisUnhealthy
        eval_time: 3m
        exp_alerts:
          - exp_labels: { job: shop, instance: a, severity: warning }
            exp_annotations:
              summary: a has trouble with Redis.
              description: It still answers, but may fill for itself and miss purges. Its status page and its log give the cause.
      - { alertname: StampedeRedisUnhealthy, eval_time: 4m }

  - name: purges alert only if they stay pending
    interval: 1m
    input_series:
      - { series: 'stampede_purges_pending{job="shop",instance="a"}', values: 2x6 }
      - { series: 'stampede_purges_pending{job="shop",instance="b"}', values: 3 3 3 0 1 1 1 }
    alert_rule_test:
      - alertname: StampedePurgesPending
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: shop, instance: a, severity: warning }
            exp_annotations:
              summary: a cannot tell Redis of its purges.
              description: Other nodes may still serve what it has purged. A restart of this node would lose those purges.

  - name: a route that stops hitting alerts, and one that never hit or is quiet does not
    interval: 1m
    input_series:
      - { series: 'stampede_route_requests_total{job="shop",route="default",outcome="hit"}', values: 0+900x180 162100+100x39 }
      - { series: 'stampede_route_requests_total{job="shop",route="default",outcome="bypass"}', values: 0+100x180 18900+900x39 }
      - { series: 'stampede_route_requests_total{job="shop",route="pay",outcome="hit"}', values: 0x220 }
      - { series: 'stampede_route_requests_total{job="shop",route="pay",outcome="bypass"}', values: 0+1000x220 }
      - { series: 'stampede_route_requests_total{job="shop",route="rare",outcome="hit"}', values: 0+9x180 1620x39 }
      - { series: 'stampede_route_requests_total{job="shop",route="rare",outcome="miss"}', values: 0+1x220 }
    alert_rule_test:
      - { alertname: StampedeHitRatioFell, eval_time: 195m }
      - alertname: StampedeHitRatioFell
        eval_time: 210m
        exp_alerts:
          - exp_labels: { job: shop, route: default, severity: warning }
            exp_annotations:
              summary: The cache answers only 10% of route default, under half its usual share.
              description: A new cookie or header of the app is the usual cause. The status page names it.

  - name: a node that is gone alerts, and another program does not
    interval: 1m
    input_series:
      - { series: 'up{job="shop",instance="a"}', values: 1 1 0x20 }
      - { series: 'stampede_requests_total{job="shop",instance="a"}', values: 0 9 stale }
      - { series: 'up{job="database",instance="b"}', values: 0x22 }
    alert_rule_test:
      - { alertname: StampedeNodeDown, eval_time: 3m }
      - alertname: StampedeNodeDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: shop, instance: a, severity: warning }
            exp_annotations:
              summary: Prometheus cannot scrape a.
              description: The node is down, its admin port is out of reach, or the token is wrong.

  - name: one personal or stale verdict alerts for an hour, and the others never do
    interval: 1m
    input_series:
      - { series: 'stampede_checks_total{job="shop",route="default",verdict="same"}', values: 0+100x80 }
      - { series: 'stampede_checks_total{job="shop",route="default",verdict="volatile"}', values: 0+100x80 }
      - { series: 'stampede_checks_total{job="shop",route="me",verdict="personal"}', values: 0x5 1x74 }
      - { series: 'stampede_checks_total{job="shop",route="prices",verdict="stale"}', values: 0x5 1x74 }
    alert_rule_test:
      - { alertname: StampedePersonalPage, eval_time: 5m }
      - { alertname: StampedeStalePage, eval_time: 5m }
      - alertname: StampedePersonalPage
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: shop, route: me, severity: critical }
            exp_annotations:
              summary: A check found a personal page that the cache could share on route me.
              description: Outside shadow mode, visitors may have got each other's page. No node shares it now. /checks names the path.
      - alertname: StampedeStalePage
        eval_time: 60m
        exp_alerts:
          - exp_labels: { job: shop, route: prices, severity: warning }
            exp_annotations:
              summary: A page on route prices changed with no purge.
              description: /checks names the path and the entry's age. Have the app purge it, or shorten its lifetime.
      - { alertname: StampedePersonalPage, eval_time: 70m }
      - { alertname: StampedeStalePage, eval_time: 70m }

  - name: a route that is put in shadow mode has lost no hit ratio
    interval: 1m
    input_series:
      - { series: 'stampede_route_requests_total{job="shop",route="default",outcome="hit"}', values: 0+600x300 180000x60 }
      - { series: 'stampede_route_requests_total{job="shop",route="default",outcome="bypass"}', values: 0x300 0+600x60 }
      - { series: 'stampede_shadow_requests_total{job="shop",route="default",outcome="hit"}', values: 0x300 0+600x60 }
    alert_rule_test:
      - { alertname: StampedeHitRatioFell, eval_time: 350m }

  - name: cut bodies alert, and a stray one does not
    interval: 1m
    input_series:
      - { series: 'stampede_origin_responses_total{job="shop",route="default",code="2xx"}', values: 0+6000x10 }
      - { series: 'stampede_origin_cut_bodies_total{job="shop",route="default"}', values: 0+6x10 }
      - { series: 'stampede_origin_responses_total{job="shop",route="files",code="2xx"}', values: 0+20x10 }
      - { series: 'stampede_origin_cut_bodies_total{job="shop",route="files"}', values: 0+10x10 }
    alert_rule_test:
      - alertname: StampedeBodiesCut
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: shop, route: files, severity: critical }
            exp_annotations:
              summary: 50% of the origin's bodies are cut on route files.
              description: The origin sends a head, and then hangs up or stalls.

  - name: a failed reload alerts until one succeeds
    interval: 1m
    input_series:
      - { series: 'stampede_reload_failed{job="shop",instance="a"}', values: 1x5 0x5 }
    alert_rule_test:
      - alertname: StampedeReloadFailed
        eval_time: 4m
        exp_alerts:
          - exp_labels: { job: shop, instance: a, severity: warning }
            exp_annotations:
              summary: a could not reload its settings.
              description: The old ones hold, and a restart would fail. Its status page and its log give the cause.
      - { alertname: StampedeReloadFailed, eval_time: 7m }
