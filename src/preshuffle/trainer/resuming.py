"""Where a checkpoint says that the data stood, and where a run goes on from it."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

from transformers.trainer import TRAINER_STATE_NAME

from preshuffle.errors import UsageError
from preshuffle.reader.batch_reader import BatchReader
from preshuffle.reader.handover import takes_over
from preshuffle.trainer.schedule import Place, Schedule

STATE_KEY = "preshuffle"  # Among the callbacks' states in trainer_state.json.
_OTHERWISE = "To start the epoch anew with these weights, set ignore_data_skip=True."


class Start(NamedTuple):
    place: Place = Place(0, 0)
    global_step: int = 0  # The updates so far, which other settings may have counted otherwise.


def position_of(source: dict[str, str], schedule: Schedule, epochs: float) -> dict[str, Any]:
    """What a checkpoint keeps. Any number of ranks can go on from it."""
    epoch, rounds = schedule.place_at(epochs)
    position: dict[str, Any] = {**source, "epoch": epoch, "step": rounds * schedule.ranks}
    if epoch and not rounds:  # A continuation takes up the steps that the ranks have left over.
        position["reached"] = [epoch - 1, schedule.rounds(epoch - 1) * schedule.ranks - 1]
    return position


def start_from(
    checkpoint: str | None, reader: BatchReader, schedule: Schedule, *, anew: bool
) -> Start:
    if checkpoint is None or not (path := Path(checkpoint, TRAINER_STATE_NAME)).is_file():
        return Start()
    state = json.loads(path.read_text())
    saved, source = state["stateful_callbacks"].get(STATE_KEY, {}), reader.source
    if anew:
        is_from_before = reader.earlier and saved.get("id") != source["id"]
        epoch = 0 if is_from_before else math.floor(state["epoch"] or 0)
        return Start(Place(epoch, 0), state["global_step"])
    if not saved:
        raise UsageError(
            "The checkpoint does not say which batches were taken, since no planned trainer wrote "
            f"it.\n{_OTHERWISE}"
        )
    if takes_over(reader, saved, saved, _OTHERWISE):
        return Start(Place(0, 0), state["global_step"])
    if saved["split"] != source["split"]:
        raise UsageError(
            f"The checkpoint is of split {saved['split']!r}, and this is {source['split']!r}.\n"
            f"Load the same split again. {_OTHERWISE}"
        )
    if saved["step"] % (per_update := schedule.ranks * schedule.accumulation):
        raise UsageError(
            f"The checkpoint was saved after {saved['step']:,} steps of epoch {saved['epoch']}, "
            f"which is not a whole number of updates of {per_update} steps.\nUse as many ranks and "
            f"gradient_accumulation_steps as it was saved with. {_OTHERWISE}"
        )
    place = Place(saved["epoch"], saved["step"] // schedule.ranks)
    # With more ranks, the rest of the epoch may be too short for a round.
    return Start(schedule.place_after(schedule.updates_before(place)), state["global_step"])
