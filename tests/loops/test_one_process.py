"""What is right or refused with `as_torch` even in a single process."""

import itertools
import pickle

import accelerate
import lightning
import pytest
import torch
import transformers
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import preshuffle
from preshuffle import UsageError
from tests.loops.kinds import ids_in, planned
from tests.loops.models import Recorder, arguments, tiny

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def ids(loader):
    return [ids_in(batch["id"]) for batch in loader]


def prepared(batches, **settings):
    return accelerate.Accelerator(cpu=True).prepare(DataLoader(batches, None, **settings))


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"batch_size": 4}, "Give it batch_size=None"),
        ({"batch_size": 4, "num_workers": 1}, "Give it batch_size=None"),
        ({"batch_size": 4, "num_workers": 1, "multiprocessing_context": "spawn"}, "size=None"),
        ({"batch_size": None, "num_workers": 2, "in_order": False}, "Leave it out"),
    ],
)
@pytest.mark.parametrize("loader", [DataLoader, StatefulDataLoader])
def test_a_loader_that_joins_or_swaps_batches_is_refused(kinds, loader, settings, cure):
    batches = preshuffle.load(kinds / "equal").as_torch()
    with pytest.raises(UsageError, match=cure):
        next(iter(loader(batches, **settings)))
    assert ids(loader(batches, batch_size=None)) == planned(kinds / "equal")


def test_a_dataset_that_is_given_as_it_is_names_the_ways_to_read_it(kinds, tmp_path):
    data = preshuffle.load(kinds / "equal")
    with pytest.raises(UsageError, match=r"data\.as_torch\(\)"):
        next(iter(DataLoader(data)))
    with pytest.raises(UsageError, match=r"preshuffle\.planned\(Trainer\)"):
        transformers.Trainer(Recorder(), arguments(tmp_path), train_dataset=data).train()


@pytest.mark.parametrize("kind", ["short", "text", "budgeted"])
@pytest.mark.parametrize("workers", [{}, {"num_workers": 2, "persistent_workers": True}])
def test_a_prepared_loader_goes_on_from_its_epoch_and_start(kinds, kind, workers):
    loader = prepared(preshuffle.load(kinds / kind).as_torch(2, start=5), **workers)
    assert ids(loader) + ids(loader) == planned(kinds / kind, epoch=2, start=5, epochs=2)


def test_a_prepared_loader_takes_a_state_and_gives_no_false_one(kinds):
    data = preshuffle.load(kinds / "equal")
    stopped, resumed = data.as_torch(3), data.as_torch()
    list(itertools.islice(stopped, 4))
    resumed.load_state_dict(stopped.state_dict())
    loader = prepared(resumed)
    assert ids(loader) + ids(loader) == planned(kinds / "equal", epoch=3, start=4, epochs=2)
    with pytest.raises(UsageError, match="Accelerate has read ahead"):
        resumed.state_dict()


def test_a_prepared_loader_reads_no_further_batch_to_tell_its_length(kinds):
    collated = []

    def collate(batch):
        collated.append(batch)
        return {"id": batch["id"]}

    batches = preshuffle.load(kinds / "text").as_torch()
    loader = prepared(batches, collate_fn=collate)
    assert [len(loader) for _ in range(5)] == [14] * 5
    assert len(collated) == 1
    assert ids(pickle.loads(pickle.dumps(batches))) == planned(kinds / "text")
    with pytest.raises(UsageError, match="can hand out only tensors"):
        len(prepared(batches, collate_fn=lambda batch: {"text": batch["text"]}))


def careful(one):
    tokens, positions = one[0]["input_ids"], one[0]["input_ids_positions"]
    labels = tokens.where(positions > 0, -100)
    return {"input_ids": tokens, "position_ids": positions, "labels": labels}


def without_position_ids(one):
    inputs = careful(one)
    return {"input_ids_positions": inputs.pop("position_ids")} | inputs


class Forwarding(transformers.Trainer):
    def compute_loss(self, *arguments, **keywords):
        return super().compute_loss(*arguments, **keywords)


@pytest.fixture
def stock(kinds, tmp_path):
    def train(collate, model="llama", trainer=transformers.Trainer, **settings):
        settings |= {"per_device_train_batch_size": 1, "remove_unused_columns": False}
        batches = preshuffle.load(kinds / "packed").as_torch()
        return trainer(
            tiny(model, "eager"), arguments(tmp_path, **settings), collate, batches
        ).train()

    return train


@pytest.mark.parametrize("trainer", [transformers.Trainer, Forwarding])
def test_the_stock_trainer_takes_packed_rows_from_a_careful_collator(kinds, stock, trainer):
    assert stock(careful, trainer=trainer).global_step == len(planned(kinds / "packed", epochs=2))


@pytest.mark.parametrize(
    ("collate", "settings"),
    [
        (lambda one: careful(one) | {"labels": one[0]["input_ids"]}, {}),
        (careful, {"use_cache": True}),
        (careful, {"model": "bloom"}),
        (without_position_ids, {"trainer": Forwarding}),
    ],
)
def test_the_stock_trainer_refuses_packed_rows_that_would_mix(stock, collate, settings):
    with pytest.raises(UsageError, match=r"attend to each other\.\nUse preshuffle\.planned"):
        stock(collate, **settings)


@pytest.fixture
def resumed(kinds, tmp_path):
    def train(update, model=None, callbacks=None, **settings):
        model, batches = model or Recorder(), preshuffle.load(kinds / "equal").as_torch()
        saving = {"save_strategy": "no" if update else "steps", "save_steps": 1}
        settings = arguments(tmp_path, per_device_train_batch_size=1, **saving | settings)
        trainer = transformers.Trainer(
            model, settings, lambda one: one[0], batches, callbacks=callbacks
        )
        trainer.train(update and str(tmp_path / f"checkpoint-{update}"))
        return model.seen

    return train


@pytest.mark.parametrize(("update", "taken"), [(1, 4), (4, 14), (5, 18)])
@pytest.mark.parametrize("other", [1, 3])
def test_the_stock_trainer_resumes_at_its_batch_or_not_at_all(resumed, update, taken, other):
    whole, model = resumed(None, gradient_accumulation_steps=4), Recorder()
    with pytest.raises(UsageError, match=r"lost or repeated\.\nUse as many ranks"):
        resumed(update, model, gradient_accumulation_steps=other)
    assert model.seen == []
    assert resumed(update, gradient_accumulation_steps=4) == whole[taken:]


def test_the_stock_trainer_may_be_told_to_start_an_epoch_anew(resumed):
    whole = resumed(None)
    assert resumed(3, gradient_accumulation_steps=2, ignore_data_skip=True) == whole[:22]


def test_a_callback_may_cut_an_epoch_of_the_stock_trainer_short(kinds, resumed):
    class Cutting(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **keywords):
            control.should_epoch_stop = state.global_step == 5

    whole = planned(kinds / "equal", epochs=2)
    assert resumed(None, callbacks=[Cutting()]) == whole[:5] + whole[14:]


class Module(lightning.LightningModule):
    def __init__(self, on_epoch=lambda epoch: None):
        super().__init__()
        self.recorder, self.on_epoch = Recorder(), on_epoch

    def on_train_epoch_start(self):
        self.on_epoch(self.current_epoch)

    def training_step(self, batch):
        return self.recorder(batch["id"])

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.fixture
def fit(kinds, tmp_path):
    def run(batches, module=None, resume=None, validates=False, **settings):
        saving = lightning.pytorch.callbacks.ModelCheckpoint(
            tmp_path, "{step}", save_top_k=-1, **settings.pop("saving", {"every_n_train_steps": 1})
        )
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(accelerator="cpu", callbacks=[saving], **quiet | settings)
        validation = DataLoader(preshuffle.load(kinds / "split", "validation").as_torch(), None)
        module = module or Module()
        trainer.fit(
            module,
            StatefulDataLoader(batches, batch_size=None),
            validation if validates else None,
            ckpt_path=resume and tmp_path / f"step={resume}.ckpt",
        )
        return module.recorder.seen

    return run


def test_lightning_counts_on_from_the_epoch_that_was_given(kinds, fit):
    batches = preshuffle.load(kinds / "equal").as_torch(3)
    assert fit(batches, max_epochs=2) == planned(kinds / "equal", epoch=3, epochs=2)


@pytest.mark.parametrize("step", [5, 14, 20])
@pytest.mark.parametrize("limit", [{"max_epochs": 3}, {"max_steps": 42}])
@pytest.mark.parametrize("validates", [False, True])
def test_lightning_resumes_beside_a_hook_that_sets_the_epoch(kinds, fit, step, limit, validates):
    def seen(resume):
        batches = preshuffle.load(kinds / "equal").as_torch()
        return fit(batches, Module(batches.set_epoch), resume, validates, **limit)

    assert seen(None) == planned(kinds / "equal", epochs=3)
    assert seen(step) == planned(kinds / "equal", epochs=3)[step:]


@pytest.mark.parametrize("step", [7, 14, 21])
def test_lightning_resumes_from_a_checkpoint_after_validation(kinds, fit, step):
    data, saving = preshuffle.load(kinds / "equal"), {"save_on_train_epoch_end": False}
    settings = {"max_epochs": 3, "validates": True, "val_check_interval": 7, "saving": saving}
    whole = fit(data.as_torch(), **settings)
    assert fit(data.as_torch(), resume=step, **settings) == whole[step:]


@pytest.mark.parametrize("step", [5, 14])
def test_lightning_goes_on_after_max_steps(kinds, fit, step):
    data = preshuffle.load(kinds / "equal")
    before = fit(data.as_torch(), max_steps=step)
    after = fit(data.as_torch(), resume=step, max_steps=30)
    assert before + after == planned(kinds / "equal", epochs=3)[:30]


def test_an_epoch_that_lightning_would_cut_short_is_refused(kinds, fit):
    data = preshuffle.load(kinds / "equal")
    before = fit(data.as_torch(), max_steps=14, saving={})
    with pytest.raises(UsageError, match="Give max_epochs instead"):
        fit(data.as_torch(), resume=14, max_steps=28)
    after = fit(data.as_torch(), resume=14, max_epochs=2)
    assert before + after == planned(kinds / "equal", epochs=2)


def test_a_checkpoint_that_ends_an_epoch_too_early_is_refused(kinds, fit):
    data = preshuffle.load(kinds / "equal")
    fit(data.as_torch(), max_steps=5, saving={})
    for limit in ({"max_steps": 28}, {"max_epochs": 2}):
        with pytest.raises(UsageError, match="stopped after 5 batches of an epoch"):
            fit(data.as_torch(), resume=5, **limit)


@pytest.mark.parametrize(
    ("kind", "reading"), [("staged", {"epochs": "all"}), ("equal", {"epochs": 3, "start": 5})]
)
def test_one_long_pass_of_lightning_may_end_at_max_steps(kinds, fit, kind, reading):
    batches = preshuffle.load(kinds / kind).as_torch(**reading)
    assert fit(batches, max_steps=15) == planned(kinds / kind, **reading)[:15]


class Estimating(Module):
    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches == 28
        return super().configure_optimizers()


def test_a_loader_that_lightning_starts_before_it_resumes_is_refused(kinds, fit):
    data, reloading = preshuffle.load(kinds / "equal"), {"reload_dataloaders_every_n_epochs": 1}
    whole = fit(data.as_torch(), Estimating(), max_epochs=2)
    assert whole == planned(kinds / "equal", epochs=2)
    for step, settings in [(5, {}), (20, {}), (5, reloading)]:
        with pytest.raises(UsageError, match="estimated_stepping_batches"):
            fit(data.as_torch(), Estimating(), step, max_epochs=2, **settings)
    assert fit(data.as_torch(), Estimating(), 20, max_epochs=2, **reloading) == whole[20:]


def test_an_epoch_that_is_set_too_late_for_lightning_is_refused(kinds, fit):
    batches = preshuffle.load(kinds / "equal").as_torch()
    module = Module(lambda epoch: batches.set_epoch(epoch + 5))
    with pytest.raises(UsageError, match=r"set_epoch\(5\) comes too late"):
        fit(batches, module, max_epochs=2)
    assert module.recorder.seen == []
