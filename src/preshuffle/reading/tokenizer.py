"""Turns texts into ids with Hugging Face's `tokenizers`, be it version 0.23 or 1.x."""

import functools
import itertools
import re
import threading
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from preshuffle.dataset.manifest import TokenizerInfo
from preshuffle.errors import needing_extra
from preshuffle.kernel.arrays import bounds_of

Ids: TypeAlias = npt.NDArray[Any]  # Of int32 or of int64.

# In characters. Version 0.23 takes 150 times the size of a text, so a long one goes in stretches.
_STRETCH, _CONTEXT = 1 << 17, 1 << 10
_WORD_END = re.compile(r"(?<=\w)\W")
_BYTES_AN_ID = 1500  # What the library takes to load the hungriest kind, a Unigram model.
_LOADING = threading.Lock()


class Library:
    """A tokenizer as the installed version has loaded it. Threads may share it."""

    def __init__(self, definition: str) -> None:
        with needing_extra("tokenizers", "--tokenizer"):
            import tokenizers

        loaded: Any = tokenizers.Tokenizer.from_str(definition)
        self.is_fast = hasattr(loaded, "compile")
        if self.is_fast:
            self._loaded = loaded.compile()
        else:
            self._loaded, loaded.encode_special_tokens = loaded, True

    def vocabulary(self) -> dict[str, int]:
        return dict(self._loaded.get_vocab())

    def encode(self, texts: Sequence[str], *, framed: bool = False) -> list[Ids]:
        """With `framed`, each text lies between the tokens that the post-processor adds."""
        if not self.is_fast:
            encodings = self._loaded.encode_batch_fast(texts, add_special_tokens=framed)
            return [np.array(each.ids, np.int32) for each in encodings]
        encodings = self._loaded.encode_batch(
            texts, add_special_tokens=framed, encode_special_tokens=True
        )
        return [np.from_dlpack(each.ids_dlpack) for each in encodings]


@functools.lru_cache(maxsize=1)
def library_for(definition: bytes) -> Library:
    return Library(zlib.decompress(definition).decode())


@dataclass(frozen=True)
class Tokenizer:
    """All that decides the ids, in a form that can be sent to workers."""

    info: TokenizerInfo
    definition: bytes = field(repr=False)  # A compressed tokenizer.json.
    start: tuple[int, ...]  # The ids before each text,
    end: tuple[int, ...]  # and those after it.

    @property
    def library(self) -> Library:
        with _LOADING:  # Or each thread of a worker would load a copy.
            return library_for(self.definition)

    @property
    def memory(self) -> int:
        """About the bytes that a process needs for it."""
        return _BYTES_AN_ID * self.info.ids

    def encode(self, texts: Sequence[str], kind: pa.ListType) -> pa.ListArray:
        library = self.library
        short = iter(library.encode([text for text in texts if len(text) <= _STRETCH]))
        bodies = [
            next(short) if len(text) <= _STRETCH else np.concatenate([*_stretches(text, library)])
            for text in texts
        ]
        start, end = np.array(self.start, np.int32), np.array(self.end, np.int32)
        parts = [part for body in bodies for part in (start, body, end)]
        ids = np.concatenate(parts, dtype=str(kind.value_type), casting="unsafe")
        lengths = np.fromiter(map(len, bodies), np.int64) + len(start) + len(end)
        return pa.ListArray.from_arrays(bounds_of(lengths), ids, kind)


def _stretches(text: str, library: Library) -> Iterator[Ids]:
    """The ids of a long text, in parts.

    Each stretch is encoded after the text that leads up to it, whose ids are then dropped. So the
    tokenizer does not take it for a beginning, to which it might add a space.
    """
    for start, stop in itertools.pairwise([0, *_seams(text, library), len(text)]):
        lead = max(start - _CONTEXT, 0)
        (dropped,), (ids,) = library.encode([text[lead:start]]), library.encode([text[lead:stop]])
        yield ids[len(dropped) :]


def _seams(text: str, library: Library) -> Iterator[int]:
    """Ends of words, about a stretch apart, where the next characters change no earlier token."""
    at = _STRETCH
    while word_end := _WORD_END.search(text, at):
        at = word_end.start()
        lead = text[at - _CONTEXT : at]
        (alone,), (joined,) = (library.encode([x]) for x in (lead, lead + text[at : at + _CONTEXT]))
        if np.array_equal(alone, joined[: len(alone)]):
            yield at
            at += _STRETCH
        else:
            at += _CONTEXT
