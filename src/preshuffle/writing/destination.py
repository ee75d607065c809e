"""Decides whether a build may write to its output, and holds the output while it does.

A driver that waits for its job holds the build lock from start to end, with `claim`. A pipeline of
the user's own, or a job that outlives its launcher, has no such driver. One of its workers takes
that lock for a moment, in `start_unattended`. After that, the lease that its workers renew in the
staging folder keeps other builds out, as it does for a job whose driver has died.
"""

import contextlib
import errno
import os
from collections.abc import Callable, Iterable, Iterator

from preshuffle.dataset.commit import check_no_clash, folders_above, owned_files
from preshuffle.dataset.filenames import MANIFEST
from preshuffle.dataset.lock import check_is_no_file, locked
from preshuffle.dataset.staging import Staging, stagings
from preshuffle.errors import JobMayBeRunning, PreshuffleError, UsageError, listing
from preshuffle.options import DestinationOptions
from preshuffle.options.choices import OUTPUT_FORMATS
from preshuffle.options.source import Source
from preshuffle.sources.files import check_apart, files_of
from preshuffle.storage import join, storage_of


def check_destination(options: DestinationOptions) -> None:
    """Refuses an output that this build must not write to. It changes nothing."""
    storage = storage_of(options.output)
    output = storage.absolute(options.output)
    check_apart(options)
    check_is_no_file(output)
    # An interrupted commit leaves the folder half changed. Taking the lock finishes that commit.
    if not any(staging.is_complete() for staging in stagings(output)):
        _check_contents(output, options)


@contextlib.contextmanager
def claim(staging: Staging, options: DestinationOptions) -> Iterator[None]:
    """Holds the output for one build, and leaves nothing of the build behind if it fails.

    If the block raises `JobMayBeRunning`, nothing is deleted, and the job can still commit.
    """
    with locked(staging):
        try:
            check_destination(options)
            yield
        except JobMayBeRunning:
            with contextlib.suppress(PreshuffleError, OSError):
                staging.renew()  # So that the next build leaves the job's files alone too.
            raise
        except BaseException:
            # The first error is the one to report, and the next build clears what stays.
            with contextlib.suppress(PreshuffleError, OSError):
                _release(staging)
            raise
        _release(staging)


def start_unattended(staging: Staging, options: DestinationOptions, anew: bool = False) -> Staging:
    """Gives the staging folder to use: this one, or `anew` another in the same output."""
    staging = Staging.new(staging.output) if anew else staging
    with locked(staging):
        check_destination(options)
    return staging


def _release(staging: Staging) -> None:
    # Once the commit has begun, the staging folder may hold the only whole dataset.
    if not staging.is_complete():
        staging.clear()


def _check_contents(output: str, options: DestinationOptions) -> None:
    storage = storage_of(output)
    names = [name for name in storage.children(output) if not name.startswith(".")]
    if names and not options.overwrite:
        held, cure = (
            ("a dataset", "replace it")
            if MANIFEST in names
            else (listing(names, 3), "build beside them")
        )
        raise UsageError(
            f"The output {options.output} exists, and holds {held}.\n"
            f"Choose another folder, or add --overwrite to {cure}."
        )
    splits = {"train", *(options.split or ()), *(s.split for s in options.input if s.split)}
    owned = owned_files(output)
    files = {
        x.format(split=split) for x in OUTPUT_FORMATS[options.format].files for split in splits
    }
    check_no_clash(output, owned, splits, files)
    if owned:
        continued = [Source(path=options.continue_from)] if options.continue_from else []
        _spare_inputs(output, owned, [*options.input, *continued])
    if storage.local:  # Find out now, and not after the commit has deleted the old manifest.
        for folder in sorted(
            {join(output, above) for name in owned for above in folders_above(name)}
        ):
            if os.path.isdir(folder) and not os.access(folder, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), folder)


def _spare_inputs(output: str, owned: set[str], sources: Iterable[Source]) -> None:
    """Refuses to replace a dataset whose files are the build's own input."""
    local = storage_of(output).local
    resolve: Callable[[str], str] = os.path.realpath if local else str
    doomed = {join(resolve(output), name) for name in owned}
    for source in sources:
        # Any local input may be a link into the output. A store has no links.
        if storage_of(source.path).local if local else source.path.startswith(output):
            for file in files_of(source):
                if resolve(file.path) in doomed:
                    raise UsageError(
                        f"The input {file.path} belongs to the dataset that --overwrite would "
                        "replace.\nChoose another --output, so that the input stays as it is."
                    )
