"""Tables as input: CSV, JSON and Parquet.

Each format subclasses `table_input.TableInput`, and only has to give blocks of rows (`columns`).
The survey collects `column_stats`, from which `layout` and `type_inference` decide the features.
Reading then `convert`s the columns, and the kernel encodes them as Examples.
"""
