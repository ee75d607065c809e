"""An overwrite in a store that fails at each of its operations in turn."""

import contextlib
import itertools
import shutil
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from preshuffle import Options, PreshuffleError
from preshuffle.dataset.commit import commit
from preshuffle.dataset.staging import Staging
from preshuffle.options import DestinationOptions
from preshuffle.pipelines.runners.launch import Ending, run_build
from preshuffle.storage import Storage, join, remote, storage_of
from preshuffle.transforms import BuildDataset
from preshuffle.verify.dataset_checks import verify
from preshuffle.writing.destination import claim
from tests.dataset.test_commit import NOTES, begin_another, datasets, seen  # noqa: F401
from tests.stores import contents, fresh, serve
from tests.support import write_classes

OPERATIONS = (
    "stat", "children", "_files", "read", "write", "_write_if", "link", "delete", "delete_all",
    "delete_tree", "prune",
)  # fmt: skip


@pytest.fixture(scope="module")
def store():
    """Quick enough for hundreds of commits, and with the locks of a remote store."""
    with serve("arrow") as root:
        yield root


@pytest.fixture(autouse=True)
def one_at_a_time(monkeypatch):
    monkeypatch.setattr(remote.RemoteStorage, "each", Storage.each)
    monkeypatch.setattr(remote, "renewing", lambda _: contextlib.nullcontext())
    monkeypatch.setattr(remote, "LOCK_SECONDS", 0)


@contextlib.contextmanager
def failing(store, fails, *, after_effect=False):
    """Fails each operation for which `fails(log)` holds. The log ends with its name and path."""
    kind, log, busy = type(storage_of(store)), [], []

    def faulty(name, method):
        def call(storage, path, *arguments):
            if busy:
                return method(storage, path, *arguments)
            log.append((name, path))
            busy.append(True)
            try:
                if not fails(log):
                    return method(storage, path, *arguments)
                if after_effect:
                    with contextlib.suppress(FileNotFoundError):
                        method(storage, path, *arguments)
                raise PreshuffleError("The store has failed.\nCheck it.")
            finally:
                busy.pop()

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in OPERATIONS:
            patch.setattr(kind, name, faulty(name, getattr(kind, name)))
        yield log


FAULTS = {
    "once": lambda step, log: len(log) == step + 1,
    "once, after its effect": lambda step, log: len(log) == step + 1,
    "that operation from then on": lambda step, log: len(log) > step and log[-1][0] == log[step][0],
    "all from then on": lambda step, log: len(log) > step,
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_no_fault_loses_a_dataset_or_parts_a_manifest_from_its_files(store, datasets, fault):  # noqa: F811
    old, new, manifest = datasets
    storage, outcomes = storage_of(store), []
    for step in itertools.count():
        staging = Staging.new(output := fresh(store))
        folder = Path(output.removeprefix("arrow://host"))
        for name, data in (old | NOTES).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        target, has_succeeded = DestinationOptions.of(Options(output=output, overwrite=True)), False
        with (
            failing(
                store, lambda x, at=step: FAULTS[fault](at, x), after_effect="effect" in fault
            ) as log,
            contextlib.suppress(PreshuffleError),
        ):
            with claim(staging, target):
                for name in sorted(new.keys() - {"manifest.json"}):
                    storage.write(join(staging.dataset, name), new[name])
                commit(staging, manifest)
            has_succeeded = True
        found, is_in_place = seen(output), (folder / "manifest.json").exists()
        assert found in (old, new), log[step]
        assert is_in_place or (found == new and not fault.startswith("once")), log[step]
        assert not has_succeeded or (found == new and is_in_place), log[step]
        outcomes.append((found == new, is_in_place))
        begin_another(output)
        # A lock that could not be freed has lapsed, and goes with the next commit.
        (folder / ".preshuffle/commit.lock").unlink(missing_ok=True)
        assert contents(output) in (found | NOTES, new | NOTES), log[step]
        shutil.rmtree(folder)
        if step >= len(log):
            break
    assert {(False, True), (True, True)} <= set(outcomes)
    assert fault.startswith("once") or (True, False) in outcomes


def test_after_a_lasting_fault_reuse_finishes_the_commit_and_builds_nothing(store, tmp_path):
    source, output = write_classes(tmp_path / "in", {"a": 12}), fresh(store)
    run_build(Options(input=source, output=output))
    again = {"input": source, "output": output, "seed": 1, "overwrite": True}
    with (
        failing(store, lambda log: log[-1][0] == "link" and "train-" in log[-1][1]),
        pytest.raises(PreshuffleError, match=r"^The store has failed.\nCheck it.* with --reuse"),
    ):
        run_build(Options(**again))
    assert "manifest.json" not in contents(output) and verify(output).faults == []
    staged = seen(output)
    assert run_build(Options(**again, reuse=True)) is Ending.REUSED
    assert contents(output) == staged


@pytest.mark.slow
def test_a_commit_that_workers_share_repeats_each_step_that_fails(store):
    """As a template, whose staging folder reaches each step as a side input."""
    output, failed = fresh(store), set()

    def at_first(log):
        name, path = log[-1]
        if name == "link" and path not in failed:
            failed.add(path)
            return True

    options = PipelineOptions([], template_location="unused")
    with failing(store, at_first), beam.Pipeline(FnApiRunner(), options) as pipeline:
        (
            pipeline
            | beam.Create([{"id": n} for n in range(12)])
            | BuildDataset(Options(output=output))
        )
    assert len(failed) > 3 and verify(output).faults == []
    assert contents(output) == seen(output)
