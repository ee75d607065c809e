"""`planned` in one process: its epochs, its checkpoints, its evaluation and its refusals."""

import shutil

import datasets
import numpy as np
import pytest
import torch
import transformers
import trl

import preshuffle
from preshuffle import DataError, UsageError
from preshuffle.reader.batch_reader import BatchReader
from tests.loops.kinds import chats, planned
from tests.loops.models import Recorder, arguments, loss_one_by_one, tiny, tokenizer, watch
from tests.rows import write_parquet
from tests.support import build

pytestmark = pytest.mark.slow

Trainer = preshuffle.planned(transformers.Trainer)
SFTTrainer = preshuffle.planned(trl.SFTTrainer)


@pytest.fixture
def train(kinds, tmp_path):
    def run(kind, resume=None, **settings):
        model, data = Recorder(), preshuffle.load(kinds / kind)
        trainer = Trainer(model, arguments(tmp_path, **settings), train_dataset=data)
        trainer.train(resume and str(tmp_path / f"checkpoint-{resume}"))
        assert trainer.state.global_step == trainer.state.max_steps
        return model.seen

    return run


def saving(**settings):
    return {"save_strategy": "steps", "save_steps": 1} | settings


def test_epochs_past_the_stored_ones_come_in_their_planned_order(kinds, train):
    assert train("budgeted", num_train_epochs=3) == planned(kinds / "budgeted", epochs=3)


def test_max_steps_and_a_fraction_of_an_epoch_end_the_run(kinds, train):
    assert train("equal", max_steps=31) == planned(kinds / "equal", epochs=3)[:31]
    assert train("equal", num_train_epochs=1.5) == planned(kinds / "equal", epochs=2)[:21]


@pytest.mark.parametrize("epochs", [1, 3])
def test_each_stage_runs_once(kinds, train, epochs):
    assert train("staged", num_train_epochs=epochs) == planned(kinds / "staged", epochs="all")


def test_no_run_goes_past_the_stages(train):
    with pytest.raises(UsageError, match="The stages end after 15 updates"):
        train("staged", max_steps=16)


@pytest.mark.parametrize(("update", "taken"), [(1, 4), (2, 6), (3, 10), (4, 14), (5, 15)])
def test_a_run_resumes_at_any_update(train, update, taken):
    """The stages have 6 and 9 steps, so each ends with a short update."""
    settings = saving(gradient_accumulation_steps=4)
    whole = train("staged", **settings)
    assert train("staged", update, **settings) == whole[taken:]


def test_a_resumed_run_reads_nothing_that_was_taken(train, monkeypatch):
    train("equal", **saving())
    steps, batches_in = [], BatchReader.batches_in

    def note(reader, group):
        steps.extend((group.epoch, step) for step in group.steps.tolist())
        return batches_in(reader, group)

    monkeypatch.setattr(BatchReader, "batches_in", note)
    train("equal", 25)
    assert steps == [(1, 11), (1, 12), (1, 13)]


def test_a_resumed_run_ends_with_the_same_weights(kinds, tmp_path):
    def weights(resume=None):
        model, data = tiny(attention_dropout=0.3), preshuffle.load(kinds / "packed")
        Trainer(model, arguments(tmp_path, **saving()), train_dataset=data).train(resume)
        return model.lm_head.weight

    whole = weights()
    for update in (3, len(planned(kinds / "packed"))):
        assert torch.equal(weights(str(tmp_path / f"checkpoint-{update}")), whole)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("odd", {}, "Load the dataset that it was saved with"),
        ("equal", {"gradient_accumulation_steps": 2}, "saved after 3 steps of epoch 0"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(kinds, train, kind, settings, message):
    train("equal", **saving(max_steps=3))
    with pytest.raises(UsageError, match=message):
        train(kind, 3, **settings)
    assert train(kind, 3, **settings, ignore_data_skip=True) == planned(kinds / kind, epochs=2)


def test_a_run_goes_on_with_another_accumulation(train):
    whole = train("staged", **saving())
    assert train("staged", 4, **saving(gradient_accumulation_steps=2)) == whole[4:]
    assert train("staged", 6, gradient_accumulation_steps=2) == whole[8:]


def test_a_run_that_started_an_epoch_anew_can_be_resumed_again(train):
    whole = train("staged", **saving())
    assert train("staged", 8, **saving(ignore_data_skip=True)) == whole[6:]
    assert train("staged", 11) == whole[9:]


def test_the_loss_of_an_evaluation_is_the_mean_over_the_predicted_tokens(tmp_path):
    """The Trainer does not know that GPT-2 predicts no first token."""
    rows = chats()["input_ids"]
    build(
        write_parquet(tmp_path / "in.parquet", {"input_ids": rows}), tmp_path / "out", batch_size=7
    )
    model = tiny("gpt2").eval()
    metrics = Trainer(model, arguments(tmp_path)).evaluate(preshuffle.load(tmp_path / "out"))
    alone = [model(x, labels=x).loss.item() for x in (torch.tensor([row]) for row in rows)]
    mean = np.average(alone, weights=[len(row) - 1 for row in rows])
    assert metrics["eval_loss"] == pytest.approx(mean, rel=1e-5)


def test_a_checkpoint_of_the_stock_trainer_is_refused(tmp_path, train):
    rows = datasets.Dataset.from_dict({"id": range(1, 57)})
    Trainer(Recorder(), arguments(tmp_path, **saving()), train_dataset=rows).train()
    with pytest.raises(UsageError, match="no planned trainer wrote it"):
        train("equal", 3)


def test_a_missing_shard_of_a_later_stage_stops_the_run_at_once(kinds, tmp_path):
    folder, model = shutil.copytree(kinds / "staged", tmp_path / "staged"), Recorder()
    max(folder.glob("train-*.parquet")).unlink()
    with pytest.raises(DataError, match="missing"):
        Trainer(model, arguments(tmp_path), train_dataset=preshuffle.load(folder)).train()
    assert model.seen == []


def test_predictions_come_in_the_planned_order(kinds, tmp_path):
    trainer = Trainer(Recorder(), arguments(tmp_path))
    output = trainer.predict(preshuffle.load(kinds / "short"))
    assert output.predictions.tolist() == np.concatenate(planned(kinds / "short")).tolist()
    assert output.metrics["test_loss"] == pytest.approx(np.mean(range(1, 55)))


def test_metrics_may_be_computed_batch_by_batch(kinds, tmp_path):
    calls = []

    def count(prediction, compute_result):
        calls.append(compute_result)
        return {"batches": len(calls)}

    data = {"chats": preshuffle.load(kinds / "padded", "validation")}
    settings = arguments(tmp_path, batch_eval_metrics=True)
    metrics = Trainer(tiny(), settings, eval_dataset=data, compute_metrics=count).evaluate()
    assert metrics["eval_chats_batches"] == len(data["chats"])
    assert calls == [False] * (len(calls) - 1) + [True]


def test_what_evaluation_would_refuse_is_refused_before_training(kinds, tmp_path):
    model = tiny()
    seen, data = watch(model), [preshuffle.load(kinds / name) for name in ("padded", "text")]
    with pytest.raises(UsageError, match="names none of the features"):
        Trainer(model, arguments(tmp_path, eval_strategy="epoch"), None, *data).train()
    assert seen == []


def supervised(kinds, tmp_path, model, kind="packed", **settings):
    data = [preshuffle.load(kinds / kind, split) for split in ("train", "validation")]
    config = arguments(tmp_path, trl.SFTConfig, **settings)
    return SFTTrainer(model, config, None, *data, processing_class=tokenizer())


@pytest.mark.parametrize("kind", ["packed", "budgeted"])
@pytest.mark.parametrize("settings", [{}, {"dataset_kwargs": {"skip_prepare_dataset": True}}])
def test_sft_trainer_takes_the_planned_batches_and_the_masks(kinds, tmp_path, kind, settings):
    model = tiny()
    seen, trainer = watch(model), supervised(kinds, tmp_path, model, kind, max_length=4, **settings)
    trainer.train()
    assert seen == planned(kinds / kind, epochs=2)
    expected = loss_one_by_one(model.eval(), np.concatenate(planned(kinds / kind, "validation")))
    assert trainer.evaluate()["eval_loss"] == pytest.approx(expected, rel=1e-5)
    assert trainer.evaluate(trainer.eval_dataset)["eval_loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("settings", "cure"),
    [({"packing": True}, "build with --pack"), ({"assistant_only_loss": True}, "any stored mask")],
)
def test_settings_of_sft_trainer_that_contradict_the_plan_are_refused(
    kinds, tmp_path, settings, cure
):
    with pytest.raises(UsageError, match=cure):
        supervised(kinds, tmp_path, tiny(), **settings)


def test_assistant_only_loss_takes_the_stored_mask(tmp_path):
    table = chats()
    table["assistant_masks"] = table.pop("loss_mask")
    build(write_parquet(tmp_path / "in.parquet", table), tmp_path / "out", batch_size=7)
    model, data = tiny(), preshuffle.load(tmp_path / "out")
    config = arguments(tmp_path, trl.SFTConfig, assistant_only_loss=True)
    trainer = SFTTrainer(model, config, train_dataset=data, processing_class=tokenizer())
    loss = trainer.evaluate(data)["eval_loss"]
    assert loss == pytest.approx(loss_one_by_one(model, table["id"]), rel=1e-5)
    assert config.assistant_only_loss


def test_subclasses_work_on_either_side(kinds, tmp_path):
    class Counting(transformers.Trainer):
        steps = 0

        def training_step(self, *arguments):
            self.steps += 1
            return super().training_step(*arguments)

    class Named(preshuffle.planned(Counting)):
        pass

    trainer = Named(Recorder(), arguments(tmp_path), None, preshuffle.load(kinds / "equal"))
    trainer.train()
    assert trainer.steps == 28
    assert preshuffle.planned(Named) is Named


@pytest.mark.parametrize("wrong", [dict, "Trainer", trl.DPOTrainer])
def test_another_class_is_refused(wrong):
    with pytest.raises(UsageError, match=r"Give it the class transformers\.Trainer"):
        preshuffle.planned(wrong)
