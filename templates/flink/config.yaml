# What a build needs of Flink. Append it to conf/config.yaml on every node, or give this folder to
# a job server that embeds Flink, as FLINK_CONF_DIR.

# Flink divides a slot's managed memory among all the sorters of the graph, and each one must hold
# a block of examples. Allow 2 GiB a slot; most sorters never touch their part.
taskmanager.numberOfTaskSlots: 2
taskmanager.memory.managed.size: 4g
taskmanager.runtime.large-record-handler: true

# A range of examples passes through the heap whole: allow 1 GiB a slot. The Python workers are
# outside these figures, so leave each of them 1 GiB of the node or the container.
taskmanager.memory.task.heap.size: 2g

# The sum of the above and of Flink's own needs. It replaces the 1728m of Flink's stock file, with
# which a TaskManager would refuse to start.
taskmanager.memory.process.size: 8g

# Flink does not retry a batch job unless told to. A retry is wasted while Flink still takes a dead
# TaskManager for alive, which it does until two heartbeats have found nobody there.
restart-strategy.type: exponential-delay
restart-strategy.exponential-delay.initial-backoff: 5 s
restart-strategy.exponential-delay.attempts-before-reset-backoff: 8
restart-strategy.exponential-delay.reset-backoff-threshold: 12 h
heartbeat.interval: 2 s
