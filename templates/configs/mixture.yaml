# Mixes two sources 3 to 1 in every batch, and keeps a third one for evaluation.
#
#   preshuffle build --config templates/configs/mixture.yaml
#
# A key is the name of a flag, and a flag on the command line wins over it.
# Paths are relative to the folder that the command runs in.
input:
  - name: web
    path: web/
    weight: 3
  - name: books
    path: books/*.tfrecord
    format: tfrecord  # Needed only where content and suffix would mislead.
    weight: 1
  - name: heldout
    path: heldout/
    split: test  # Written once, without weights or repeats.
output: out

batching: stratified
batch_size: 64
steps: 1000  # The length of the epoch. A source that is too small repeats, evenly.
seed: 7
