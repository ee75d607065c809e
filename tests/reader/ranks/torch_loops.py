"""One rank under `torchrun`. It trains in several ways, and writes down what its model was given.

Usage: torchrun --nproc-per-node 2 torch_loops.py DATASET FOLDER
"""

import json
import sys
import warnings
from pathlib import Path

import accelerate
import lightning
import torch
import torch.distributed as dist
import transformers
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import preshuffle

data, folder = preshuffle.load(sys.argv[1]), Path(sys.argv[2])
dist.init_process_group("gloo")
share = {"rank": dist.get_rank(), "world_size": dist.get_world_size()}


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, id):
        self.seen.append(id.tolist())
        return {"loss": (self.weight * id).mean()}

    def training_step(self, batch):
        return self(**batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def train_dataloader(self):
        batches = data.as_torch(
            self.current_epoch, rank=self.global_rank, world_size=self.trainer.world_size
        )
        return StatefulDataLoader(batches, batch_size=None, num_workers=2)


class PlannedTrainer(transformers.Trainer):
    def get_train_dataloader(self):
        loader = DataLoader(self.train_dataset, batch_size=None, num_workers=2)
        return accelerate.data_loader.prepare_data_loader(
            loader, num_processes=1, process_index=0, dispatch_batches=False
        )


def plain():
    model = torch.nn.parallel.DistributedDataParallel(Model())
    loader = DataLoader(data.as_torch(**share), batch_size=None)
    for epoch in range(2):
        loader.dataset.set_epoch(epoch)
        for batch in loader:
            model(**batch)["loss"].backward()
    return model.module.seen


def gathered():
    found = []
    for batch in data.as_torch(**share, split_batches=True):
        dist.all_gather_object(slices := [None, None], batch["id"].tolist())
        found.append(slices)
    return found


def warned(**arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        data.as_torch(**arguments)
    return [str(warning.message) for warning in caught]


def trainer_arguments(**more):
    return transformers.TrainingArguments(
        folder / "trainer",
        num_train_epochs=2,
        save_steps=9,
        use_cpu=True,
        ddp_backend="gloo",
        report_to="none",
        disable_tqdm=True,
        **more,
    )


def trainer(resume=None):
    model = Model()
    PlannedTrainer(model, trainer_arguments(), train_dataset=data.as_torch(**share)).train(resume)
    return model.seen


def stock_trainer():
    model, arguments = Model(), trainer_arguments(per_device_train_batch_size=1)
    batches = data.as_torch(world_size=1)
    transformers.Trainer(model, arguments, lambda one: one[0], batches).train()
    return model.seen


def with_lightning(resume=None):
    saving = lightning.pytorch.callbacks.ModelCheckpoint(
        folder / "lightning", "{step}", every_n_train_steps=1, save_top_k=-1
    )
    model = Model()
    lightning.Trainer(
        max_epochs=2,
        reload_dataloaders_every_n_epochs=1,
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        logger=False,
        enable_progress_bar=False,
        callbacks=[] if resume else [saving],
        enable_checkpointing=not resume,
    ).fit(model, ckpt_path=resume and folder / "lightning" / f"step={resume}.ckpt")
    return model.seen


results = {
    "plain": plain(),
    "gathered": gathered(),
    "forgotten": warned(),
    "stated": warned(world_size=1),
    "trainer": trainer(),
    "trainer from 9": trainer(str(folder / "trainer" / "checkpoint-9")),
    "stock trainer": stock_trainer(),
    "lightning": with_lightning(),
    **{f"lightning from {step}": with_lightning(step) for step in (3, 7, 9)},
}
(folder / f"{share['rank']}.json").write_text(json.dumps(results))
