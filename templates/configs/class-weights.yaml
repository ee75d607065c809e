# Evens out skewed classes, in batches of one class that follow a fixed pattern.
#
#   preshuffle build --config templates/configs/class-weights.yaml
input: data/
output: out

class_by: label
batching: pure
batch_size: 16

# Class names are always text, so `no` and `01` stay as they are written.
# Quote a name that holds a comma or a colon.
weights:
  cat: 2
  dog: 1
  eel: 0  # Left out.
epochs: 2
order: [cat, cat, dog]
