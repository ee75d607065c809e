"""How each contender is started on Zipf examples, and what its output must be."""

import sys
from collections.abc import Sequence
from dataclasses import replace

from benchmarks.checks import Expected
from benchmarks.trial import INPUT, OUTPUT, Trial
from benchmarks.zipf import ZipfExamples

BATCH_SIZE = 64

# From this many examples on, a contender that handles them one by one takes minutes.
_MANY = 1_000_000


def preshuffle(
    data: ZipfExamples,
    variant: str = "",
    *,
    batching: str = "pure",
    batch_size: int = BATCH_SIZE,
    flags: Sequence[str] = (),
    shuffled: bool = True,
    epochs: int = 1,
    resampled: bool = False,
) -> Trial:
    """`preshuffle build` with extra `flags`; the last three arguments say what those promise."""
    command = [
        *(sys.executable, "-m", "preshuffle", "build", "--input", INPUT, "--output", OUTPUT),
        *("--class-by", "label", "--batching", batching, "--batch-size", str(batch_size)),
        *("--quiet", *flags),
    ]
    check = Expected(data, batch_size, batching == "pure", shuffled, epochs, resampled)
    return Trial(contender="preshuffle", variant=variant, data=data, command=command, check=check)


def unsynced(data: ZipfExamples) -> Trial:
    """The same build, but like every peer it leaves its output in the page cache."""
    trial = preshuffle(data, "without syncing")
    return replace(trial, command=[*_script("unsynced")[:3], *trial.command[3:]])


def unsynced_build(*flags: str) -> list[str]:
    """The command of a build that, like every peer, does not wait for the disk."""
    return [
        *_script("unsynced")[:3],
        "build",
        "--input",
        INPUT,
        "--output",
        OUTPUT,
        "--quiet",
        *flags,
    ]


def cp(data: ZipfExamples) -> Trial:
    # On a filesystem that can share blocks, GNU cp would otherwise move no bytes at all.
    flags = ["--reflink=never"] if sys.platform == "linux" else []
    return Trial(
        contender="cp",
        variant="only copies",
        data=data,
        command=["cp", "-R", *flags, INPUT, OUTPUT],
        check=Expected(data, shuffled=False),
    )


def lean_script(data: ZipfExamples) -> Trial:
    return _batching_peer("lean-script", data)


def tensorflow_script(data: ZipfExamples) -> Trial:
    return _batching_peer("tensorflow-script", data)


def tf_data(data: ZipfExamples) -> Trial:
    return _batching_peer("tf-data", data, slow=data.count >= _MANY)


def beam_per_element(data: ZipfExamples) -> Trial:
    return _batching_peer("beam-per-element", data, slow=data.count >= _MANY)


def tfds_shuffler(data: ZipfExamples) -> Trial:
    return Trial(
        contender="tfds-shuffler",
        variant="only shuffles, makes no batches",
        data=data,
        command=_script("tfds-shuffler"),
        check=Expected(data),
        slow=data.count >= _MANY,
    )


def import_beam(data: ZipfExamples) -> Trial:
    return Trial(
        contender="import-beam",
        variant="only imports apache_beam",
        data=data,
        command=[sys.executable, "-c", "import apache_beam"],
        check=None,
    )


def _batching_peer(name: str, data: ZipfExamples, *, slow: bool = False) -> Trial:
    return Trial(
        contender=name,
        data=data,
        command=[*_script(name), str(BATCH_SIZE)],
        check=Expected(data, BATCH_SIZE, pure=True),
        slow=slow,
    )


def _script(name: str) -> list[str]:
    return [sys.executable, "-m", f"benchmarks.contenders.{name.replace('-', '_')}", INPUT, OUTPUT]
