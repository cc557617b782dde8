# promtool test rules alerts_test.yml
# Each test has a series that fires the alert, and near misses that must not. Samples are a minute
# apart.
rule_files: [alerts.yml]

tests:
  - name: down, but not a quick restart or another program
    interval: 1m
    input_series:
      - {series: 'up{job="shardkeep", instance="a"}', values: 1 0 0 0}
      - {series: 'up{job="shardkeep", instance="restarted"}', values: 1 0 0 1}
      - {series: 'up{job="node", instance="other"}', values: 0 0 0 0}
    alert_rule_test:
      - {eval_time: 2m, alertname: ShardkeepDown}
      - eval_time: 3m
        alertname: ShardkeepDown
        exp_alerts:
          - exp_labels: {severity: critical, job: shardkeep, instance: a}
            exp_annotations:
              summary: a cannot be scraped
              runbook: docs/how-to/operations.md#the-coordinator-is-down

  - name: a lagging rank, even rank 0, but not one that catches up
    interval: 1m
    input_series:
      - {series: 'shardkeep_lagging_rank{training_job="a"}', values: 0 0 0 0}
      - {series: 'shardkeep_lagging_rank{training_job="caught-up"}', values: 7 7 7 stale}
    alert_rule_test:
      - {eval_time: 2m, alertname: ShardkeepRankLagging}
      - eval_time: 3m
        alertname: ShardkeepRankLagging
        exp_alerts:
          - exp_labels: {severity: warning, training_job: a}
            exp_annotations:
              summary: Rank 0 is holding up a
              runbook: docs/how-to/operations.md#a-rank-is-delaying-a-save

  - name: a stall, unless one rank is to blame
    interval: 1m
    input_series:
      - {series: 'shardkeep_attempt_stalled_seconds{training_job="a"}', values: 0+60x4}
      - {series: 'shardkeep_attempt_stalled_seconds{training_job="moving"}', values: 1x4}
      - {series: 'shardkeep_attempt_stalled_seconds{training_job="lagging"}', values: 0+60x4}
      - {series: 'shardkeep_lagging_rank{training_job="lagging"}', values: 3x4}
    alert_rule_test:
      - {eval_time: 3m, alertname: ShardkeepAttemptStalled}
      - eval_time: 4m
        alertname: ShardkeepAttemptStalled
        exp_alerts:
          - exp_labels: {severity: warning, training_job: a}
            exp_annotations:
              summary: No rank of a makes progress; check the file system
              runbook: docs/how-to/operations.md#a-rank-is-delaying-a-save

  - name: two failed saves, until one commits
    interval: 1m
    input_series:
      - {series: 'shardkeep_failed_saves{training_job="a"}', values: 0 1 2 0}
    alert_rule_test:
      - {eval_time: 1m, alertname: ShardkeepSavesFailing}
      - eval_time: 2m
        alertname: ShardkeepSavesFailing
        exp_alerts:
          - exp_labels: {severity: critical, training_job: a}
            exp_annotations:
              summary: The last 2 saves of a failed
              runbook: docs/how-to/operations.md#saves-fail
      - {eval_time: 3m, alertname: ShardkeepSavesFailing}

  - name: each code raises its own alert, for a while
    interval: 1m
    input_series:
      - series: 'shardkeep_failures_total{instance="a", kind="save", code="RESOURCE_EXHAUSTED"}'
        values: 0 0 1x70
      - series: 'shardkeep_failures_total{instance="a", kind="load", code="RESOURCE_EXHAUSTED"}'
        values: 0 0 1x70
      - series: 'shardkeep_failures_total{instance="a", kind="load", code="DATA_LOSS"}'
        values: 0 0 1x70
      - series: 'shardkeep_failures_total{instance="a", kind="save", code="DEADLINE_EXCEEDED"}'
        values: 0+1x70
    alert_rule_test:
      - {eval_time: 1m, alertname: ShardkeepResourceExhausted}
      - {eval_time: 1m, alertname: ShardkeepCheckpointDamaged}
      - eval_time: 2m
        alertname: ShardkeepResourceExhausted
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, kind: save, code: RESOURCE_EXHAUSTED}
            exp_annotations:
              summary: A save on a ran out of disk, quota or memory
              runbook: docs/how-to/operations.md#saves-fail
      - eval_time: 2m
        alertname: ShardkeepCheckpointDamaged
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, kind: load, code: DATA_LOSS}
            exp_annotations:
              summary: A load on a found damaged data
              runbook: docs/how-to/operations.md#a-checkpoint-is-damaged
      - {eval_time: 65m, alertname: ShardkeepResourceExhausted}
      - {eval_time: 65m, alertname: ShardkeepCheckpointDamaged}

  - name: a running job with no commit, but not one that saves or has ended
    interval: 1m
    input_series:
      - {series: 'shardkeep_last_commit_age_seconds{training_job="a"}', values: 7200+60x20}
      - {series: 'shardkeep_job_idle_seconds{training_job="a"}', values: 1x20}
      - {series: 'shardkeep_last_commit_age_seconds{training_job="saving"}', values: 0+60x20}
      - {series: 'shardkeep_job_idle_seconds{training_job="saving"}', values: 1x20}
      - {series: 'shardkeep_last_commit_age_seconds{training_job="ended"}', values: 7200+60x20}
      - {series: 'shardkeep_job_idle_seconds{training_job="ended"}', values: 0+60x20}
    alert_rule_test:
      - {eval_time: 15m, alertname: ShardkeepJobNotSaving}
      - eval_time: 16m
        alertname: ShardkeepJobNotSaving
        exp_alerts:
          - exp_labels: {severity: warning, training_job: a}
            exp_annotations:
              summary: a is running, but has no recent checkpoint
              runbook: docs/how-to/operations.md#a-job-has-stopped-saving

  - name: a job that diverges, until it saves a clean checkpoint again
    interval: 1m
    input_series:
      - {series: 'shardkeep_diverged_tensors{training_job="llama"}', values: 0 0 3 0}
    alert_rule_test:
      - {eval_time: 1m, alertname: ShardkeepJobDiverged}
      - eval_time: 2m
        alertname: ShardkeepJobDiverged
        exp_alerts:
          - exp_labels: {severity: critical, training_job: llama}
            exp_annotations:
              summary: 3 tensors of llama have turned to NaN or infinity
              runbook: docs/how-to/operations.md#a-job-has-diverged
      - {eval_time: 3m, alertname: ShardkeepJobDiverged}

  - name: a failure to prune, but not a counter that a restart has reset
    interval: 1m
    input_series:
      - {series: 'shardkeep_prune_failures_total{instance="a"}', values: 0 0 1}
      - {series: 'shardkeep_prune_failures_total{instance="restarted"}', values: 5 5 0}
    alert_rule_test:
      - {eval_time: 1m, alertname: ShardkeepPruningFails}
      - eval_time: 2m
        alertname: ShardkeepPruningFails
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a could not remove an old checkpoint
              runbook: docs/how-to/operations.md#old-checkpoints-are-not-removed

  - name: steady refusals, but not a single one
    interval: 1m
    input_series:
      - {series: 'shardkeep_refused_requests_total{instance="a"}', values: 0+1x15}
      - {series: 'shardkeep_refused_requests_total{instance="once"}', values: 0 1x15}
    alert_rule_test:
      - {eval_time: 10m, alertname: ShardkeepRequestsRefused}
      - eval_time: 11m
        alertname: ShardkeepRequestsRefused
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a keeps getting wrong or missing credentials
              runbook: docs/how-to/operations.md#requests-are-refused

  - name: an old durable checkpoint, but not a recent one or that of a job that has ended
    interval: 1m
    input_series:
      - {series: 'shardkeep_tier_durable_age_seconds{training_job="lm"}', values: 3601+60x15}
      - {series: 'shardkeep_job_idle_seconds{training_job="lm"}', values: 1x15}
      - {series: 'shardkeep_tier_durable_age_seconds{training_job="recent"}', values: 0+60x15}
      - {series: 'shardkeep_job_idle_seconds{training_job="recent"}', values: 1x15}
      - {series: 'shardkeep_tier_durable_age_seconds{training_job="ended"}', values: 3601+60x15}
      - {series: 'shardkeep_job_idle_seconds{training_job="ended"}', values: 3601+60x15}
    alert_rule_test:
      - {eval_time: 14m, alertname: ShardkeepDurableCheckpointOld}
      - eval_time: 15m
        alertname: ShardkeepDurableCheckpointOld
        exp_alerts:
          - exp_labels: {severity: warning, training_job: lm}
            exp_annotations:
              summary: lm saves to its nodes, but not to its store
              runbook: docs/how-to/operations.md#the-durable-checkpoint-is-old
