"""One rank under `torchrun`. It runs the cases that it is given, and writes down how each ended.

Usage: torchrun --nproc-per-node N rank.py DATASETS FOLDER, with the cases in FOLDER/cases.json.
"""

import copy
import json
import sys
from pathlib import Path

import accelerate
import lightning
import torch
import torch.distributed as dist
import transformers
import trl
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import preshuffle
from tests.loops.kinds import ids_in
from tests.loops.models import Recorder, arguments, tiny, tokenizer, watch

kinds, folder = Path(sys.argv[1]), Path(sys.argv[2])
dist.init_process_group("gloo")
SHARE = {"rank": dist.get_rank(), "world_size": dist.get_world_size()}


def load(kind, split="train"):
    return preshuffle.load(kinds / kind, split)


def batches_of(kind, share=False, split="train", **reading):
    return load(kind, split).as_torch(**(SHARE if share else {}) | reading)


def plain(seen, kind, reading):
    model = torch.nn.parallel.DistributedDataParallel(Recorder())
    model.module.seen = seen
    loader = DataLoader(batches_of(kind, **reading), batch_size=None)
    for epoch in range(2):
        loader.dataset.set_epoch(epoch)
        for batch in loader:
            model(**batch)["loss"].backward()


def other_reader(seen, kind, method):
    seen.extend(getattr(load(kind), method)())


def gathered(seen, kind):
    for batch in batches_of(kind, share=True, split_batches=True):
        dist.all_gather_object(slices := [None, None], batch["id"].tolist())
        seen.append(slices)


def prepared(seen, kind, reading, loader=None, config=None, chosen=(None, None), skip=None):
    """`chosen` has, for each pass, the epoch that the user sets."""
    config = accelerate.DataLoaderConfiguration(**config or {})
    accelerator = accelerate.Accelerator(cpu=True, dataloader_config=config)
    settings = {"batch_size": None} | (loader or {})
    if settings["batch_size"]:
        settings["collate_fn"] = lambda one: one[0]
    batches = batches_of(kind, **reading)
    loader = accelerator.prepare(DataLoader(batches, **settings))
    for number, epoch in enumerate(chosen):
        if epoch is not None:
            (loader if number % 2 else batches).set_epoch(epoch)
        is_resumed = number == 0 and skip is not None
        for batch in accelerator.skip_first_batches(loader, skip) if is_resumed else loader:
            seen.append(ids_in(batch["id"]))


def evaluated(seen, kind, split):
    accelerator = accelerate.Accelerator(cpu=True)
    loader = accelerator.prepare(DataLoader(batches_of(kind, split=split, world_size=1), None))
    return [x for batch in loader for x in accelerator.gather_for_metrics(batch["id"]).tolist()]


def predicted(seen, kind, split):
    settings = arguments(folder / "stock", ddp_backend="gloo", per_device_eval_batch_size=1)
    trainer = transformers.Trainer(Recorder(), settings, lambda one: one[0])
    return trainer.predict(batches_of(kind, split=split, world_size=1)).predictions.tolist()


def stock(seen, kind, reading, resume=None, evaluating=None, **settings):
    model = Recorder() if kind != "packed" else tiny()
    model.seen = seen
    settings = {"per_device_train_batch_size": 1, "per_device_eval_batch_size": 1} | settings
    transformers.Trainer(
        model,
        arguments(folder / "stock", ddp_backend="gloo", **settings),
        lambda one: one[0],
        batches_of(kind, **reading),
        evaluating and batches_of(kind, split="validation", **evaluating),
    ).train(resume and str(folder / "stock" / f"checkpoint-{resume}"))


def planned(seen, kind, resume=None, **settings):
    model, place = Recorder(), folder / f"planned-{kind}"
    model.seen = seen
    trainer = preshuffle.planned(transformers.Trainer)(
        model, arguments(place, ddp_backend="gloo", **settings), train_dataset=load(kind)
    )
    trainer.train(resume and str(place / f"checkpoint-{resume}"))
    return trainer.predict(load(kind)).predictions.tolist() if kind == "short" else None


def llama(seen, kind, supervised=False, parallel=None, **settings):
    """Gives the loss of its evaluation before the training, and of its first update."""
    model = tiny()
    if parallel:
        # Accelerate lists the kinds of device on which it allows a mesh, and CPUs are not listed.
        accelerate.ParallelismConfig._validate_accelerator = lambda *_: None
        copy.deepcopy(model).save_pretrained(folder / "llama")
        dist.barrier()
        config = transformers.distributed.DistributedConfig(**parallel)
        model = type(model).from_pretrained(folder / "llama", distributed_config=config)
    steps = watch(model)
    config = trl.SFTConfig if supervised else transformers.TrainingArguments
    settings |= {"eval_on_start": True, "eval_strategy": "epoch", "logging_steps": 1}
    trainer = preshuffle.planned(trl.SFTTrainer if supervised else transformers.Trainer)(
        model,
        arguments(folder / "tuned", config, ddp_backend="gloo", **settings),
        train_dataset=load(kind),
        eval_dataset=load(kind, "validation"),
        processing_class=tokenizer(),
    )
    trainer.train()
    seen.extend(steps)
    before, first, *_ = trainer.state.log_history
    return before["eval_loss"], first["loss"]


def meshed(seen, kind):
    """Gives how far the outputs are from those of the whole model on this rank's batches."""
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    torch.manual_seed(0)
    whole = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Linear(8, 1))
    plan = {"0": ColwiseParallel(), "1": RowwiseParallel()}
    model, errors = parallelize_module(copy.deepcopy(whole), mesh["tp"], plan), []
    batches = load(kind).as_torch(rank=mesh["dp"].get_local_rank(), world_size=mesh["dp"].size())
    for batch in DataLoader(batches, batch_size=None):
        seen.append(ids_in(batch["id"]))
        inputs = batch["id"][:, None].float()
        errors.append((model(inputs) - whole(inputs)).abs().max().item())
    return max(errors)


class Module(lightning.LightningModule):
    def __init__(self, seen, make_loader):
        super().__init__()
        self.recorder, self.make_loader = Recorder(), make_loader
        self.recorder.seen = seen

    def training_step(self, batch):
        return self.recorder(batch["id"])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def train_dataloader(self):
        return self.make_loader(self.current_epoch)


def fitted(seen, kind, reading, name="fit", resume=None, stateful=True, workers=0, **settings):
    def make_loader(current):
        epoch = {"epoch": current} if reading.get("epoch") == "current" else {}
        loader = StatefulDataLoader if stateful else DataLoader
        return loader(batches_of(kind, **reading | epoch), batch_size=None, num_workers=workers)

    checkpoint = lightning.pytorch.callbacks.ModelCheckpoint
    saving = [
        checkpoint(folder / name, "{step}", every_n_train_steps=1, save_top_k=-1),
        checkpoint(folder / name, "{epoch}", every_n_epochs=1, save_top_k=-1),
    ]
    lightning.Trainer(
        max_epochs=2,
        accelerator="cpu",
        devices=SHARE["world_size"],
        strategy="ddp",
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=[] if resume else saving,
        enable_checkpointing=not resume,
        **settings,
    ).fit(Module(seen, make_loader), ckpt_path=resume and folder / name / f"{resume}.ckpt")


results = {}
for name, (loop, kind, settings) in json.loads((folder / "cases.json").read_text()).items():
    results[name] = result = {"seen": []}
    try:
        result["value"] = globals()[loop](result["seen"], kind, **settings)
    except preshuffle.UsageError as error:
        result["refused"] = str(error)
    dist.barrier()
(folder / f"{SHARE['rank']}.json").write_text(json.dumps(results))
