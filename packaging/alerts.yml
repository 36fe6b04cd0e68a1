groups:
  - name: enforcer
    rules:
      - alert: EnforcerDown
        # The second half is for when the exporter itself is down.
        expr: enforcer_up == 0 or (up == 0 and max_over_time(enforcer_up[1d]))
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No daemon answers on {{ $labels.instance }}: max and the floor are not enforced."}
      - alert: EnforcerKernelKill
        expr: increase(enforcer_kills_total{cause="kernel"}[10m]) > 0
        labels: {severity: critical}
        annotations: {summary: "The kernel's OOM killer took a task on {{ $labels.instance }}."}
      - alert: EnforcerBystanderEvicted
        expr: increase(enforcer_kills_total{cause="bystander"}[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Memory outside any task is crowding out tasks on {{ $labels.instance }}."}
      - alert: EnforcerLeak
        expr: enforcer_leaking_tasks > 0
        labels: {severity: warning}
        annotations: {summary: "A task on {{ $labels.instance }} is leaking: see enforcer inspect."}
      - alert: EnforcerStuckTask
        expr: enforcer_tasks{state="stuck"} > 0
        labels: {severity: warning}
        annotations: {summary: "A killed task on {{ $labels.instance }} will not die."}
      - alert: EnforcerOverbooked
        expr: enforcer_pool_unbacked_bytes > 0 and enforcer_pool_used_bytes > 0.9 * enforcer_pool_capacity_bytes
        for: 15m
        labels: {severity: info}
        annotations: {summary: "Pool {{ $labels.pool }} on {{ $labels.instance }} is full, with reservations it cannot back."}
      - alert: EnforcerFaults
        expr: >-
          increase(enforcer_internal_errors_total[10m]) + increase(enforcer_history_errors_total[10m])
          + increase(enforcer_hooks_failed_total[10m]) + increase(enforcer_reloads_refused_total[10m])
          + increase(enforcer_hooks_dropped_total[10m]) + increase(enforcer_history_dropped_total[10m])
          + increase(enforcer_adoptions_refused_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "The daemon on {{ $labels.instance }} has logged errors."}
