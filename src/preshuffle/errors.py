"""The errors that preshuffle expects. Each message names a cause and, on its next line, a cure."""

import contextlib
import difflib
import errno
import itertools
import shlex
from collections.abc import Collection, Iterator


class PreshuffleError(Exception):
    """The work failed for a reason outside preshuffle, such as a full disk."""

    exit_status = 1


class DataError(PreshuffleError):
    """An input or a stored dataset is missing or damaged."""


class UsageError(PreshuffleError):
    """The options ask for something that cannot be done."""

    exit_status = 2


class JobMayBeRunning(PreshuffleError):
    """The driver has lost contact with its job, so it must leave the job's files alone."""


def listing(names: Collection[str], limit: int = 20, total: int = 0) -> str:
    """Quotes the first few names, and counts the rest. Give `total` if `names` has only some."""
    shown = ", ".join(repr(name) for name in itertools.islice(names, limit))
    more = (total or len(names)) - limit
    return f"{shown} and {more:,} more" if more > 0 else shown


def suggestion(name: str, known: Collection[str]) -> str:
    """A question that offers the nearest known name, with a space after it, or nothing."""
    folded = {other.casefold(): other for other in itertools.islice(known, 100_000)}
    nearest = difflib.get_close_matches(name.casefold(), folded, n=1)
    return f"Did you mean {folded[nearest[0]]!r}? " if nearest else ""


@contextlib.contextmanager
def needing_extra(extra: str, use: str) -> Iterator[None]:
    """Around the import of an optional package, whose name is also that of its extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != extra:
            raise
        raise missing_extra(extra, use) from None


def missing_extra(extra: str, use: str) -> UsageError:
    return UsageError(
        f"{use} needs the package {extra}, which is not installed.\n"
        f"Run pip install 'preshuffle[{extra}]'."
    )


_CURES = {
    errno.ENOSPC: "Free some space, or put --output or --temp-dir on a larger disk.",
    errno.EDQUOT: "Free some of your quota, or put --output or --temp-dir on another disk.",
    errno.EACCES: "Check the permissions of that path, or choose another.",
    errno.EPERM: "Check the permissions of that path, or choose another.",
    errno.EROFS: "Choose a folder that can be written to.",
    errno.EMFILE: "Raise the limit on open files (ulimit -n), or lower --workers.",
    errno.EFBIG: "Raise --shards, or choose a disk that takes larger files.",
}


def explain(error: OSError | MemoryError) -> PreshuffleError:
    """Turns a failed system call or allocation into an expected error."""
    if isinstance(error, MemoryError):
        return PreshuffleError(
            "The system gives this process no more memory.\n"
            "Allow it more (ulimit -d, ulimit -v), or lower a build's --memory-limit."
        )
    where = f": {error.filename}" if error.filename else ""
    cure = _CURES.get(error.errno or 0, "Check that path and its disk, then run the command again.")
    return PreshuffleError(f"{error.strerror or error}{where}.\n{cure}")


def types_flag(word: str, *names: str) -> str:
    """The flag that gives these columns a type, safe to paste into a shell."""
    return "--types " + shlex.quote(",".join(f"{name}={word}" for name in names))


def source_flag(name: str, source: str, value: str) -> str:
    """The flag that gives one source a split or a subset, safe to paste into a shell."""
    return f"--{name} {shlex.quote(f'{source}={value}')}"


def digits_cure(name: str) -> str:
    """For an integer that its column's type cannot hold."""
    return (
        f"Keep its digits with {types_flag('text', name)}, "
        f"or round it with {types_flag('float', name)}."
    )


def shown(text: bytes) -> str:
    """The start of a user's value, in quotes."""
    return repr(text[:60].decode(errors="replace") + ("..." if len(text) > 60 else ""))
