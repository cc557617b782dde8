groups:
  - name: shardkeep
    rules:
      # Ranks retry their calls for 5 minutes, so this alert fires before their saves fail.
      - alert: ShardkeepDown
        expr: up{job="shardkeep"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          runbook: docs/how-to/operations.md#the-coordinator-is-down

      # An attempt fails after 10 minutes without progress, so this alert fires well before that.
      - alert: ShardkeepRankLagging
        expr: shardkeep_lagging_rank
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "Rank {{ $value }} is holding up {{ $labels.training_job }}"
          runbook: docs/how-to/operations.md#a-rank-is-delaying-a-save

      - alert: ShardkeepAttemptStalled
        expr: shardkeep_attempt_stalled_seconds > 180 unless shardkeep_lagging_rank
        labels: {severity: warning}
        annotations:
          summary: "No rank of {{ $labels.training_job }} makes progress; check the file system"
          runbook: docs/how-to/operations.md#a-rank-is-delaying-a-save

      - alert: ShardkeepSavesFailing
        expr: shardkeep_failed_saves >= 2
        labels: {severity: critical}
        annotations:
          summary: "The last {{ $value }} saves of {{ $labels.training_job }} failed"
          runbook: docs/how-to/operations.md#saves-fail

      - alert: ShardkeepResourceExhausted
        expr: increase(shardkeep_failures_total{kind="save", code="RESOURCE_EXHAUSTED"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A save on {{ $labels.instance }} ran out of disk, quota or memory"
          runbook: docs/how-to/operations.md#saves-fail

      # Set 7200 to about twice your time between saves. The alert ignores idle jobs: those that
      # have ended, and those that make no call between their saves.
      - alert: ShardkeepJobNotSaving
        expr: shardkeep_last_commit_age_seconds > 7200 and shardkeep_job_idle_seconds < 600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.training_job }} is running, but has no recent checkpoint"
          runbook: docs/how-to/operations.md#a-job-has-stopped-saving

      # Fast saves succeed while the store is away, so this alert watches their flushes. Set 3600 to
      # about twice your time between durable checkpoints.
      - alert: ShardkeepDurableCheckpointOld
        expr: shardkeep_tier_durable_age_seconds > 3600 and shardkeep_job_idle_seconds < 600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.training_job }} saves to its nodes, but not to its store"
          runbook: docs/how-to/operations.md#the-durable-checkpoint-is-old

      - alert: ShardkeepCheckpointDamaged
        expr: increase(shardkeep_failures_total{code="DATA_LOSS"}[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A {{ $labels.kind }} on {{ $labels.instance }} found damaged data"
          runbook: docs/how-to/operations.md#a-checkpoint-is-damaged

      - alert: ShardkeepJobDiverged
        expr: shardkeep_diverged_tensors > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} tensors of {{ $labels.training_job }} have turned to NaN or infinity"
          runbook: docs/how-to/operations.md#a-job-has-diverged

      - alert: ShardkeepPruningFails
        expr: increase(shardkeep_prune_failures_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not remove an old checkpoint"
          runbook: docs/how-to/operations.md#old-checkpoints-are-not-removed

      # A single mistyped token leaves the 5-minute window before this alert fires.
      - alert: ShardkeepRequestsRefused
        expr: increase(shardkeep_refused_requests_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps getting wrong or missing credentials"
          runbook: docs/how-to/operations.md#requests-are-refused
