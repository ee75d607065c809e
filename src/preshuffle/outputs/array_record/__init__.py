"""`--format array-record`: a TFDS folder of ArrayRecord files, for random access."""
