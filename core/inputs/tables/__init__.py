"""Tables as input: CSV, JSON and Parquet."""

from preshuffle.inputs.base import InputFormat

TABLE_FORMATS: dict[str, type[InputFormat]] = {}
