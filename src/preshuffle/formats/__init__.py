"""The bytes of records and files: TFRecord frames, Examples and compression."""
