"""Examples as rows: an Arrow struct array with a field for each column.

While they travel, rows have *plain* types (`types.plain_type`). A schema that is known for the
whole build gives them their own types back when they are written.
"""
