"""`--format parquet`: Parquet files whose row groups hold whole batches."""
