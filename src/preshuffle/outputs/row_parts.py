"""What Parquet and tokens share: their payloads are rows, and a part is an Arrow stream of them."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from preshuffle.dataset.checksum import SummedFile, create_summed
from preshuffle.dataset.manifest import FileInfo
from preshuffle.outputs.base import OutputFormat, Progress, ShardFacts
from preshuffle.storage import storage_of


class RowOutput(OutputFormat):
    """A subclass has its own `write_shard`, which also gets the rows of the parts."""

    part_is_shard = True

    def write_part(self, payloads: Iterable[pa.Array], file: SummedFile) -> None:
        with contextlib.ExitStack() as stack:
            stream = None
            for batch in (pa.record_batch({"payload": rows}) for rows in payloads):
                stream = stream or stack.enter_context(pa.ipc.new_stream(file, batch.schema))
                stream.write_batch(batch)

    def join(self, parts: Sequence[str], facts: ShardFacts, progress: Progress) -> FileInfo:
        def payloads() -> Iterator[pa.Array]:
            for part in parts:
                with storage_of(part).open(part) as file:
                    for batch in pa.ipc.open_stream(file):
                        yield batch["payload"]
                        progress(batch.nbytes)

        with create_summed(facts.folder, facts.name) as target:
            self.write_shard(payloads(), facts, target)
        return target.info()
