"""`--format tfrecord`: TFRecord files, which a sorted glob puts in order."""
