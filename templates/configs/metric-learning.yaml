# Batches for a triplet or contrastive loss: 8 people with 4 examples each.
#
#   preshuffle build --config templates/configs/metric-learning.yaml
input: faces/
output: out

class_by: person
batching: pk
batch_size: 32
classes_per_batch: 8
epochs: 3  # Other people meet in each.

# Nobody who is tested was trained on, and new data moves nobody to another split.
split: {train: 0.9, test: 0.1}
split_by: person
