"""Tables as input: CSV, JSON and Parquet.

A format gives rows of columns (`columns`). The survey gathers `evidence` on each column, from which
`decide` picks the types; reading then `convert`s the columns and `encode`s them as Examples.
"""
