"""WebDataset tars as input. Each sample is a row, with a column for each suffix."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from preshuffle.errors import DataError
from preshuffle.formats.media_names import is_mask_name, kind_by_suffix
from preshuffle.formats.tar import open_tar
from preshuffle.inputs.base import TableInput
from preshuffle.inputs.webdataset.tar_samples import KEY, SampleRows, samples_in, type_of
from preshuffle.records.rows.hugging_face import FILE
from preshuffle.sources.files import File, Span, spans_from
from preshuffle.sources.format_detection import format_by_suffix, format_of
from preshuffle.sources.layout import SourceLayout
from preshuffle.storage import storage_of
from preshuffle.tables.media_columns import MediaColumns
from preshuffle.tables.parsed_block import ParsedBlock
from preshuffle.tables.survey import TableFindings, TableSurvey

# What img2dataset and the indexers of tars write beside them.
_BESIDE = re.compile(r".*(\.parquet|_stats\.json|\.idx)|(.*/)?(sizes|_info|.*index)\.json", re.I)


@dataclass
class _Census:
    """Tells a WebDataset from any other archive."""

    samples: int = 0
    members: int = 0
    first_key: str = ""
    is_nested: bool = False  # Whether the samples lie in several folders.
    passed_over: str = ""  # The first member whose name has no suffix.

    def pass_over(self, name: str) -> None:
        self.passed_over = self.passed_over or name

    def count(self, key: str, members: int) -> None:
        self.samples, self.members = self.samples + 1, self.members + members
        self.first_key = self.first_key or key
        self.is_nested |= key.rpartition("/")[0] != self.first_key.rpartition("/")[0]


@dataclass(kw_only=True)
class _TarFindings(TableFindings):
    census: _Census


class WebDatasetInput(TableInput):
    name = "webdataset"

    def claims(self, files: Sequence[File]) -> bool:
        return format_of(max(self.select(files), key=lambda x: x.size), None) == self.name

    def select(self, files: Sequence[File]) -> Sequence[File]:
        if not any(format_by_suffix(file.name) == self.name for file in files):
            return files
        return [file for file in files if not _BESIDE.fullmatch(file.name)]

    def cut(self, file: File, spacing: int) -> Iterable[Span]:
        cuts = [(0, 0)]
        with open_tar(file.path) as tar:
            # Otherwise, finding the samples would cost as much as reading them.
            if storage_of(file.path).local and not tar.is_compressed:
                for number, sample in enumerate(samples_in(tar, lambda _: None)):
                    if sample.start - cuts[-1][1] >= spacing:
                        cuts.append((number, sample.start))
        return spans_from(file, cuts)

    def survey(self, spans: Sequence[Span]) -> _TarFindings:
        """The names tell the types, so only the members that may be classes are read."""
        survey, census = TableSurvey(spans[0].file, self.flags, self.mode.listed), _Census()
        for span in spans:
            rows = SampleRows(span, self.flags, only=self.mode.listed)
            survey.look_at(span, self._blocks(span, rows, census))
        return _TarFindings(**vars(survey.findings), census=census)

    def settle(self, findings: Sequence[Any]) -> SourceLayout:
        given = self.options.input_format, *(source.format for source in self.options.input)
        if self.name not in given:
            _check_no_archive(findings)
        layout = super().settle(findings)
        if name := next(filter(None, (each.census.passed_over for each in findings)), None):
            warning = f"Members without a suffix are left out of the tars, such as {name!r}."
            return replace(layout, warnings=(*layout.warnings, warning))
        return layout

    def media_in(self, columns: Sequence[str]) -> MediaColumns:
        kinds = {}
        for name in (name for name in columns if type_of(name, self.flags) is FILE):
            kind = kind_by_suffix(f".{name}") or ""
            is_mask = kind == "image" and is_mask_name(name)
            kinds[name] = self.flags.given_type(name) or ("mask" if is_mask else kind)
        return MediaColumns(kinds, are_members=True)

    def parse(self, span: Span) -> Iterator[ParsedBlock]:
        return self._blocks(span, SampleRows(span, self.flags), _Census())

    def _blocks(self, span: Span, rows: SampleRows, census: _Census) -> Iterator[ParsedBlock]:
        with open_tar(span.file.path, span.start) as tar:
            for sample in samples_in(tar, census.pass_over):
                if span.stop < span.file.size and sample.start >= span.stop:
                    break
                census.count(sample.key, members=rows.add(sample, tar))
                if rows.nbytes >= self.budget.block_bytes // 2:
                    yield rows.take()
        if rows.nbytes:
            yield rows.take()


def _check_no_archive(findings: Sequence[_TarFindings]) -> None:
    """As samples, the files of class folders would lose their classes, and tables their rows."""
    found = [each.census for each in findings if each.census.samples]
    if 2 * sum(x.members for x in found) >= 3 * sum(x.samples for x in found) > 0:
        return
    suffixes = {name for each in findings for name in each.names} - {KEY, "txt", "json"}
    folders = {posixpath.dirname(census.first_key) for census in found}
    is_nested = len(folders) > 1 or any(census.is_nested for census in found)
    is_other = not all(kind_by_suffix(f".{suffix}") for suffix in suffixes)
    if is_nested or is_other or (not found and any(x.census.passed_over for x in findings)):
        raise DataError(
            f"{findings[0].first_file} is an archive, and seems to be no WebDataset: most of its "
            "files share their key with no neighbour.\nUnpack it, and give the folder as --input. "
            "If each file is a sample, add --input-format webdataset."
        )
