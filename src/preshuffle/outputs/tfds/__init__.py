"""`--format tfds`: TFRecord files in a folder that `tfds.load` reads in their stored order."""
