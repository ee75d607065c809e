"""Where a checkpoint says that the data stood, and where a run goes on from it."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

from transformers.trainer import TRAINER_STATE_NAME

from preshuffle.errors import UsageError
from preshuffle.trainer.schedule import Place, Schedule

STATE_KEY = "preshuffle"  # Among the callbacks' states in trainer_state.json.
_OTHERWISE = "To start the epoch anew with these weights, set ignore_data_skip=True."


class Start(NamedTuple):
    place: Place = Place(0, 0)
    global_step: int = 0  # The updates so far, which other settings may have counted otherwise.


def position_of(source: dict[str, str], schedule: Schedule, epochs: float) -> dict[str, Any]:
    """What a checkpoint keeps. It does not depend on the number of ranks."""
    place = schedule.place_at(epochs)
    return source | {"epoch": place.epoch, "step": place.rounds * schedule.ranks}


def start_from(
    checkpoint: str | None, source: dict[str, str], schedule: Schedule, *, anew: bool
) -> Start:
    if checkpoint is None or not (path := Path(checkpoint, TRAINER_STATE_NAME)).is_file():
        return Start()
    state = json.loads(path.read_text())
    if anew:
        return Start(Place(math.floor(state["epoch"] or 0), 0), state["global_step"])
    saved = state["stateful_callbacks"].get(STATE_KEY)
    if saved is None:
        raise UsageError(
            "The checkpoint does not say which batches were taken, since no planned trainer wrote "
            f"it.\n{_OTHERWISE}"
        )
    if (saved["id"], saved["split"]) != (source["id"], source["split"]):
        raise UsageError(
            f"The checkpoint is of split {saved['split']!r} of dataset {saved['id']}, and this is "
            f"{source['split']!r} of {source['id']}.\n"
            f"Load the dataset that the run began with. {_OTHERWISE}"
        )
    if saved["step"] % (per_update := schedule.ranks * schedule.accumulation):
        raise UsageError(
            f"The checkpoint was saved after {saved['step']:,} steps of epoch {saved['epoch']}, "
            f"which is not a whole number of updates of {per_update} steps.\nUse as many ranks and "
            f"gradient_accumulation_steps as the run began with. {_OTHERWISE}"
        )
    place = Place(saved["epoch"], saved["step"] // schedule.ranks)
    # With more ranks, the rest of the epoch may be too short for a round.
    return Start(schedule.place_after(schedule.updates_before(place)), state["global_step"])
