"""Tables as input: CSV, JSON and Parquet.

A format gives rows of columns (`columns`). The survey gathers `evidence` on each column, from which
`decide` picks the types; reading then `convert`s the columns and `encode`s them as Examples.
"""

from preshuffle.inputs.base import InputFormat
from preshuffle.inputs.tables.delimited import CSVInput, TSVInput
from preshuffle.inputs.tables.json import JSONInput
from preshuffle.inputs.tables.parquet import ParquetInput

TABLE_FORMATS: dict[str, type[InputFormat]] = {
    "csv": CSVInput,
    "tsv": TSVInput,
    "json": JSONInput,
    "jsonl": JSONInput,
    "parquet": ParquetInput,
}
