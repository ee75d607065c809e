"""Writes, checks and reads shards of tokens."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from preshuffle.dataset.checksum import SummedFile, create_summed
from preshuffle.dataset.filenames import TOKEN_SUFFIX, shard_stem
from preshuffle.dataset.index import BatchLocations
from preshuffle.dataset.manifest import Inputs, Manifest, Shard
from preshuffle.dataset.open import StoredDataset
from preshuffle.errors import UsageError
from preshuffle.formats.defects import Defect
from preshuffle.formats.limits import Limits
from preshuffle.kernel.arrays import Ints
from preshuffle.options import OutputOptions
from preshuffle.outputs.base import ShardFacts
from preshuffle.outputs.fetcher import Fetcher, runs_of
from preshuffle.outputs.row_parts import RowOutput
from preshuffle.outputs.tokens.token_files import ENTRIES, INDEX, METADATA, TokenFiles
from preshuffle.outputs.tokens.token_payloads import LARGEST_ID, TokenPayloads
from preshuffle.records.rows.row_schema import RowSchema
from preshuffle.storage import join, storage_of

_NO_TOKENIZER = "Unknown Tokenizer"  # What datatrove calls it.
_DECODED_BYTES = 16  # What a token takes while its row is read: as stored, in masks, and as int64.


class TokensOutput(RowOutput):
    """An offset in a shard's index is a row's number."""

    side_suffixes = INDEX, METADATA, ENTRIES
    narrow_ids = True

    def __init__(self, options: OutputOptions) -> None:
        super().__init__(options)
        assert options.sequences.measured and options.sequences.pack_length
        if options.eos and options.eos.isdecimal() and int(options.eos) > LARGEST_ID:
            raise UsageError(
                f"--eos {options.eos} does not fit in token files.\n"
                f"Give the end token's id, which is at most {LARGEST_ID}."
            )
        self._length = options.sequences.pack_length
        self.payloads = TokenPayloads(options.sequences.measured)

    def annotate(self, inputs: Inputs) -> Inputs:
        """Of the columns that are not stored, only the classes' kinds and names remain."""
        columns = pa.schema(self.payloads.kept(pa.nulls(0, inputs.rows.row_type)).type)
        if inputs.tokenizer and columns.field(0).type == pa.list_(pa.uint16()):
            wide = columns.field(0).with_type(pa.list_(pa.int32()))  # As a model takes them.
            columns = columns.set(0, wide)
        schema = {
            name: info if name in columns.names else replace(info, min_count=0, max_count=0)
            for name, info in inputs.schema.items()
            if name in (*columns.names, *inputs.class_by)
        }
        return replace(inputs, schema=schema, row_schema=RowSchema(columns).encode())

    def shard_name(self, split: str, epoch: int, number: int, shards: int) -> str:
        """Each split has a folder, because stock readers take every shard in the one they get."""
        return f"{split}/{shard_stem(split, epoch, number, shards)}{TOKEN_SUFFIX}"

    def stored_bytes(self, payload_bytes: int, examples: int, inputs: Inputs) -> int:
        return examples * self._files(inputs).row_bytes

    def write_shard(
        self, payloads: Iterable[pa.Array], facts: ShardFacts, file: SummedFile
    ) -> None:
        files, tokenizer = self._files(facts.inputs), facts.inputs.tokenizer
        with (
            create_summed(facts.folder, facts.name + INDEX) as index,
            create_summed(facts.folder, facts.name + ENTRIES) as entries,
        ):
            files.write(payloads, file, index, entries)
        with create_summed(facts.folder, facts.name + METADATA) as metadata:
            name = tokenizer.name if tokenizer else _NO_TOKENIZER
            metadata.write(files.metadata(name, file.tell()))

    def read(
        self, path: str, name: str, inputs: Inputs, limits: Limits
    ) -> Iterator[tuple[pa.Array, Ints]]:
        files, storage = self._files(inputs), storage_of(path)

        def read_range(suffix: str, offset: int, size: int) -> bytes:
            return storage.read_range(path + suffix, offset, size)

        found = storage.stat(path)
        total, rest = divmod(found.size if found else 0, files.row_bytes)
        step = max(min(limits.block_bytes // (_DECODED_BYTES * self._length), limits.block_rows), 1)
        try:
            for first in range(0, total, step):
                rows = files.read(read_range, first, min(step, total - first))
                yield rows, first + np.arange(len(rows))
            if rest:
                raise Defect(f"row {total + 1:,} is cut off")
        except Defect as defect:
            raise defect.error(name) from None

    def strays(self, manifest: Manifest, folder: str) -> list[str]:
        listed, storage = {file.name for file in manifest.all_files()}, storage_of(folder)
        names = (f"{x}/{y}" for x in manifest.splits for y in storage.children(join(folder, x)))
        return [name for name in names if name.endswith(TOKEN_SUFFIX) and name not in listed]

    def fetcher(self, dataset: StoredDataset, shards: Sequence[Shard]) -> Fetcher:
        return _TokenFetcher(dataset, shards, self._files(dataset.manifest.inputs))

    def reading_notes(self, dataset: StoredDataset, split: str, output: str) -> list[str]:
        width = self._files(dataset.manifest.inputs).token_bytes
        arguments = f"{join(output, split)!r}, seq_len={self._length - 1}, token_size={width}"
        return [
            f"# Each row is {self._length} of uint{8 * width}, so in datatrove it is one window of",
            f"# DatatroveFolderDataset({arguments})",
        ]

    def _files(self, inputs: Inputs) -> TokenFiles:
        tokenizer = inputs.tokenizer
        end_id = tokenizer.end_id if tokenizer else int(self.options.eos or "")
        assert end_id is not None and inputs.tokens
        ids = max(tokenizer.ids if tokenizer else 0, inputs.tokens.ids or 0, end_id + 1)
        return TokenFiles(inputs.rows.row_type, self._length, end_id, 2 if ids <= 1 << 16 else 4)


class _TokenFetcher(Fetcher):
    def __init__(self, dataset: StoredDataset, shards: Sequence[Shard], files: TokenFiles) -> None:
        super().__init__(dataset, shards)
        self._token_files = files

    def fetch(self, batches: BatchLocations) -> pa.Table:
        runs = self._storage.each(self._rows, runs_of(batches, "first", "examples"))
        return pa.Table.from_struct_array(pa.concat_arrays(runs))

    def _rows(self, run: tuple[int, int, int]) -> pa.StructArray:
        number, first, count = run
        shard = self._shards[number]
        by_suffix = {file.name.removeprefix(shard.name): file for file in shard.files}

        def read_range(suffix: str, offset: int, size: int) -> bytes:
            return self._dataset.use(
                by_suffix[suffix], lambda path: self._storage.read_range(path, offset, size)
            )

        try:
            return self._token_files.read(read_range, first, count)
        except Defect as defect:
            raise self._dataset.damaged(shard, defect.reason) from None
