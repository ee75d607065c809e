"""The names of a dataset's files."""

MANIFEST = "manifest.json"
STAGING = ".preshuffle"

# No split's name starts with an underscore, so a glob such as `train*` finds only shards.
TABLES = "_tables"
REJECTS = "_rejects.jsonl"
CLASSES = f"{TABLES}/classes.parquet"
COUNTS = f"{TABLES}/counts.parquet"
EARLIER_MIXTURE = f"{TABLES}/earlier-mixture.parquet"
FILES = f"{TABLES}/files.parquet"
INPUT_SAMPLE = f"{TABLES}/input-sample.parquet"
OUTPUT_SAMPLE = f"{TABLES}/output-sample.parquet"

TOKEN_SUFFIX = ".ds"  # Stock readers take each such file in a split's folder for a shard.


def index_name(split: str, epoch: int, number: int, shards: int) -> str:
    return f"{TABLES}/batches-{shard_stem(split, epoch, number, shards)}.parquet"


def history_name(number: int, parts: int) -> str:
    return f"{TABLES}/history-{number:05d}-of-{parts:05d}.parquet"


def origins_name(split: str, epoch: int, number: int, shards: int) -> str:
    return f"{TABLES}/origins-{shard_stem(split, epoch, number, shards)}.parquet"


def shard_stem(split: str, epoch: int, number: int, shards: int) -> str:
    digits = max(5, len(str(shards)))  # Names must sort in the order of the shards.
    return f"{split}-e{epoch:04d}-{number:0{digits}d}-of-{shards:05d}"
