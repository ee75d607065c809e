"""What TFDS's `Audio` must be told of the recordings that it will decode."""

import importlib.util
from collections.abc import Collection, Iterator

import pyarrow as pa

from preshuffle.errors import missing_extra
from preshuffle.formats import tfds
from preshuffle.formats.audio import Sound, sound_of
from preshuffle.kernel.feature_stats import ExampleStats, Seen
from preshuffle.records.list_names import lists_in_records
from preshuffle.records.schema import Schema


def sounds_in(records: pa.Array, examples: ExampleStats) -> Iterator[tuple[str, Sound]]:
    """Each feature that holds recordings, with the headers of those."""
    for name, stats in examples.by_feature.items():
        if stats.kinds != ["bytes"] or stats.is_image or not stats.seen & Seen.NOT_TEXT:
            continue
        for _, values, _ in lists_in_records(records, name):
            for value in values:
                if (sound := sound_of(value.as_py())) is None:
                    break  # Then these are other bytes.
                yield name, sound


def check_tensorflow(schema: Schema) -> None:
    """Without it, TFDS cannot make an `Audio`. It is large, so only the last step imports it."""
    has_audio = any(info.role == "audio" for info in schema.values())
    if has_audio and importlib.util.find_spec("tensorflow") is None:
        raise missing_extra("tensorflow", "Audio under --format tfds")


def audio_feature(sounds: Collection[Sound]) -> tfds.Connector:
    """It keeps the bytes, and decodes them with pydub, which copies a channel where one lacks."""
    rates, channels = {x.rate for x in sounds}, max((x.channels for x in sounds), default=1)
    return tfds.api().features.Audio(
        # Only for WAV does pydub need no FFmpeg. For "flac", TFDS would need tensorflow-io.
        file_format="wav" if {sound.format for sound in sounds} == {"WAV"} else None,
        shape=(None,) if channels == 1 else (None, channels),
        sample_rate=rates.pop() if len(rates) == 1 else None,
        lazy_decode=True,
    )


def sample_warnings(name: str, sounds: Collection[Sound]) -> Iterator[str]:
    if len(depths := sorted({sound.bits for sound in sounds})) > 1:
        yield (
            f"The recordings in {name!r} have from {depths[0]} to {depths[-1]} bits a sample, and "
            "TFDS gives each on its own scale. Convert them first, or use --format parquet."
        )
    if len(rates := sorted({sound.rate for sound in sounds})) > 1:
        yield (
            f"The recordings in {name!r} have from {rates[0]:,} to {rates[-1]:,} samples a second, "
            "and TFDS gives their samples without the rate. Resample them first, or use --format "
            "parquet."
        )
