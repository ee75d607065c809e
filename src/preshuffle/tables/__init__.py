"""What CSV, JSON, Parquet and text share: the names and types of columns, and their flags."""
