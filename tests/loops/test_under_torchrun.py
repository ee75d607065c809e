"""Under `torchrun`, every loop gives the model the planned batches, or stops before any."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.loops.kinds import planned
from tests.support import run_in_loopback

pytestmark = pytest.mark.slow

WHOLE, SHARED = {"world_size": 1}, {"share": True}
DROPPING = WHOLE | {"leftover": "drop"}
ONE_BY_ONE = {"loader": {"batch_size": 1}, "config": {"dispatch_batches": False}}
SAVING = {"save_strategy": "steps", "save_steps": 1}
RELOAD = {"reload_dataloaders_every_n_epochs": 1}
TWO, STAGES = [{"epochs": 2}], [{"epochs": "all"}]


def case(loop, kind, reading=None, **settings):
    return loop, kind, settings if reading is None else {"reading": reading, **settings}


# For each case: the reads whose batches each rank must see, and how many of them it has taken
# before. A case that resumes comes after the one that saves.
RIGHT = {
    "plain": (case("plain", "equal", SHARED), TWO, 0),
    "plain, short": (case("plain", "short", SHARED), TWO, 0),
    "prepared": (case("prepared", "equal", WHOLE), TWO, 0),
    "prepared, odd": (case("prepared", "odd", DROPPING, loader={"num_workers": 2}), TWO, 0),
    "prepared, repeating": (
        case("prepared", "odd", WHOLE | {"leftover": "repeat"}),
        [{"epochs": 2, "leftover": "repeat"}],
        0,
    ),
    "prepared, from a step": (
        case("prepared", "equal", WHOLE | {"epoch": 2, "start": 5}),
        [{"epoch": 2, "start": 5, "epochs": 2}],
        0,
    ),
    "prepared, with set_epoch": (
        case("prepared", "equal", WHOLE, chosen=[4, 2, None]),
        [{"epoch": 4}, {"epoch": 2, "epochs": 2}],
        0,
    ),
    "prepared, two epochs a pass": (
        case("prepared", "equal", WHOLE | {"epochs": 2}),
        [{"epochs": 4}],
        0,
    ),
    "prepared, skipping": (case("prepared", "equal", WHOLE, skip=3), TWO, 3),
    "prepared, not dispatched": (case("prepared", "budgeted", DROPPING, **ONE_BY_ONE), TWO, 0),
    "stock": (case("stock", "equal", WHOLE, **SAVING), TWO, 0),
    "stock, resumed": (case("stock", "equal", WHOLE, resume=9), TWO, 9),
    "stock, odd": (case("stock", "odd", WHOLE), TWO, 0),
    "stock, with unused text": (case("stock", "text", WHOLE), TWO, 0),
    "stock, all stages": (
        case("stock", "staged", WHOLE | STAGES[0], num_train_epochs=1),
        STAGES,
        0,
    ),
    "stock, evaluating": (
        case(
            "stock",
            "split",
            WHOLE,
            evaluating=WHOLE,
            eval_strategy="epoch",
        ),
        TWO,
        0,
    ),
}
for kind in ("equal", "odd", "short", "budgeted", "packed", "text"):
    busy = {"gradient_accumulation_steps": 2, "dataloader_num_workers": 2}
    RIGHT[f"planned, {kind}"] = case("planned", kind, **busy, **SAVING), TWO, 0
    RIGHT[f"planned, {kind}, resumed"] = case("planned", kind, **busy, resume=1), TWO, 2
RIGHT["planned, stages"] = case("planned", "staged", **SAVING), STAGES, 0
for update in (3, 5):
    RIGHT[f"planned, stages, from {update}"] = (
        case("planned", "staged", resume=update),
        STAGES,
        update,
    )
LLAMAS = {
    f"{'SFTTrainer' if supervised else 'Trainer'}, {kind}": case(
        "llama", kind, supervised=supervised, gradient_accumulation_steps=2
    )
    for kind in ("padded", "budgeted", "packed")
    for supervised in (False, True)
}
RIGHT |= {name: (llama, TWO, 0) for name, llama in LLAMAS.items()}
for name, reading, settings in [
    ("documented", SHARED | {"epoch": "current"}, RELOAD | {"workers": 2}),
    ("reloaded", SHARED, RELOAD),
    ("made once", SHARED, {}),
    ("made once, with workers", SHARED, {"workers": 2}),
    ("stateless", SHARED, {"stateful": False}),
]:
    RIGHT[f"lightning, {name}"] = case("fitted", "equal", reading, name=name, **settings), TWO, 0
    for resume, taken in {"step=3": 3, "step=7": 7, "epoch=0": 7, "step=9": 9}.items():
        if name != "stateless" or taken == 7:
            resumed = case("fitted", "equal", reading, name=name, resume=resume, **settings)
            RIGHT[f"lightning, {name}, from {resume}"] = resumed, TWO, taken
RIGHT["lightning, stages"] = case("fitted", "staged", SHARED, **RELOAD), STAGES, 0
RIGHT["lightning, from a step"] = (
    case("fitted", "equal", SHARED | {"epoch": 2, "start": 5}, max_steps=4, **RELOAD),
    [{"epoch": 2, "start": 5}],
    0,
)

EVALUATED = {
    "Accelerate, odd": case("evaluated", "split", split="validation"),
    "Accelerate, short": case("evaluated", "held out", split="validation"),
    "Trainer, odd": case("predicted", "odd", split="train"),
    "Trainer, short": case("predicted", "held out", split="validation"),
}

PLANNED, UNPREPARED = r"\nUse preshuffle\.planned", r"\nLeave the loader out of accelerator"
REFUSED = {
    "no world_size": (case("plain", "equal", {}), "has 2 ranks, and world_size was not given"),
    "no world_size in batches": (case("other_reader", "equal", method="batches"), "world_size"),
    "no rank": (case("plain", "equal", {"world_size": 2}), "rank was not given"),
    "prepared, shared twice": (case("prepared", "equal", SHARED), f"never be seen.{UNPREPARED}"),
    "prepared, kept twice": (case("prepared", "equal", SHARED, **ONE_BY_ONE), "never be seen"),
    "prepared, short": (case("prepared", "short", WHOLE), f"would be lost.{UNPREPARED}"),
    "prepared, odd and not told": (case("prepared", "odd", WHOLE), "pass leftover='drop'"),
    "prepared, evaluating budgeted": (case("evaluated", "budgeted", split="validation"), "be lost"),
    "prepared, text": (case("prepared", "text", WHOLE), "features such as 'text' are not"),
    "prepared, stateful": (
        case("prepared", "equal", WHOLE, config={"use_stateful_dataloader": True}),
        "would resume at a wrong batch",
    ),
    "prepared, with workers that swap": (
        case(
            "prepared",
            "equal",
            WHOLE,
            **ONE_BY_ONE | {"loader": {"batch_size": 1, "num_workers": 2}},
        ),
        "at most one worker",
    ),
    "stock, budgeted": (case("stock", "budgeted", WHOLE), f"would be lost.{PLANNED}"),
    "stock, short": (case("stock", "short", WHOLE), f"would be lost.{PLANNED}"),
    "stock, packed": (case("stock", "packed", WHOLE), f"attend to each other.{PLANNED}"),
    "stock, shared twice": (case("stock", "equal", SHARED), f"never be seen.{PLANNED}"),
    "stock, joined": (
        case("stock", "equal", WHOLE, per_device_train_batch_size=8),
        "would join 8 of them",
    ),
    "stock, from an epoch": (case("stock", "equal", WHOLE | {"epoch": 2}), "at epoch=2"),
    "stock, from a step": (case("stock", "equal", WHOLE | {"start": 4}), "from 10 to 14 batches"),
    "stock, resumed otherwise": (
        case("stock", "equal", WHOLE, resume=3, gradient_accumulation_steps=2),
        "would be lost or repeated",
    ),
    "stock, stages": (case("stock", "staged", WHOLE), f"as long as the first.{PLANNED}"),
    "lightning, not shared": (case("fitted", "equal", WHOLE), "data-parallel rank . of 2"),
    "lightning, stages made once": (case("fitted", "staged", SHARED), "from 3 to 4 batches"),
    "lightning, stateless in mid-epoch": (
        case("fitted", "equal", SHARED, name="stateless", resume="step=3", stateful=False),
        "StatefulDataLoader",
    ),
    "lightning, resumed with an epoch": (
        case("fitted", "equal", SHARED | {"epoch": 2}, name="made once", resume="epoch=0"),
        "not clear how epoch=2 counts",
    ),
}


def run(kinds, folder, cases, processes=2):
    (folder / "cases.json").write_text(json.dumps(cases))
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    run_in_loopback(*torchrun, Path(__file__).with_name("rank.py"), kinds, folder, cwd=folder)
    ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(processes)]
    return {name: [results[name] for results in ranks] for name in cases}


@pytest.fixture(scope="module")
def ended(kinds, tmp_path_factory):
    cases = {name: entry[0] for name, entry in (RIGHT | REFUSED).items()}
    cases |= EVALUATED
    cases["gathered"] = case("gathered", "equal")
    return run(kinds, tmp_path_factory.mktemp("two"), cases)


def expected(kinds, kind, reads, rank):
    return [
        batch
        for reading in reads
        for batch in planned(kinds / kind, rank=rank, world_size=2, **reading)
    ]


@pytest.mark.parametrize("name", RIGHT)
def test_each_rank_gets_its_planned_batches_whole_and_in_order(kinds, ended, name):
    (_, kind, _), reads, taken = RIGHT[name]
    for rank, result in enumerate(ended[name]):
        assert result.get("refused") is None
        assert result["seen"] == expected(kinds, kind, reads, rank)[taken:] != []


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_go_wrong_is_refused_before_the_first_step(ended, name):
    for result in ended[name]:
        assert result["seen"] == []
        assert re.search(REFUSED[name][1], result["refused"])


def test_the_slices_of_split_batches_gather_into_the_planned_batch(kinds, ended):
    for result in ended["gathered"]:
        assert result["seen"] == [[batch[:2], batch[2:]] for batch in planned(kinds / "equal")]


def test_each_example_is_predicted_once_and_in_order(kinds, ended):
    for result in ended["planned, short"]:
        assert result["value"] == np.concatenate(planned(kinds / "short")).tolist()


@pytest.mark.parametrize("name", EVALUATED)
def test_evaluation_through_accelerate_counts_each_example_once(kinds, ended, name):
    _, kind, settings = EVALUATED[name]
    for result in ended[name]:
        assert result["value"] == np.concatenate(planned(kinds / kind, **settings)).tolist()


def check_losses(kinds, kind, results, batches_in_update):
    from tests.loops.models import loss_one_by_one, tiny

    validation = np.concatenate(planned(kinds / kind, "validation"))
    first_update = np.concatenate(planned(kinds / kind)[:batches_in_update])
    losses = [loss_one_by_one(tiny(), ids) for ids in (validation, first_update)]
    for result in results:
        assert result["value"] == pytest.approx(losses, rel=1e-4)


@pytest.mark.parametrize("name", LLAMAS)
def test_the_losses_over_all_ranks_are_those_of_the_examples_one_by_one(kinds, ended, name):
    check_losses(kinds, LLAMAS[name][1], ended[name], batches_in_update=4)


def test_ranks_that_share_a_batch_get_the_same_one(kinds, tmp_path):
    parallel = {"tp_size": 2, "fsdp_size": 2}
    cases = {
        "mesh": case("meshed", "odd"),
        "planned": case("llama", "packed", parallel=parallel),
    }
    ended = run(kinds, tmp_path, cases, processes=4)
    for process in range(4):
        assert ended["mesh"][process]["seen"] == expected(kinds, "odd", [{}], process // 2)
        assert ended["mesh"][process]["value"] < 1e-4
        assert ended["planned"][process]["seen"] == expected(kinds, "packed", TWO, process // 2)
    check_losses(kinds, "packed", ended["planned"], batches_in_update=2)
