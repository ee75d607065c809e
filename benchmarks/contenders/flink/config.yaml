# The memory of templates/flink/config.yaml, for per-element Beam on embedded Flink. That takes a
# batch job's parallelism from its slots, whatever `--parallelism` says.
taskmanager.numberOfTaskSlots: 12
taskmanager.memory.managed.size: 4g
taskmanager.runtime.large-record-handler: true
