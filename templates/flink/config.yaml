# What a build needs of Flink. Merge it into the cluster's config.yaml, or give this folder to a
# job server that embeds Flink, as FLINK_CONF_DIR.

# Flink divides a slot's managed memory among all the sorters of the graph, and each one must hold
# a block of examples. Allow 2 GiB a slot; most sorters never touch their part.
taskmanager.numberOfTaskSlots: 2
taskmanager.memory.managed.size: 4g
taskmanager.runtime.large-record-handler: true

# A range of examples passes through the heap whole: allow 1 GiB a slot. The Python workers are
# outside these figures, so leave each of them 1 GiB of the node or the container.
taskmanager.memory.task.heap.size: 2g
