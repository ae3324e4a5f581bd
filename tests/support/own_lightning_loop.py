"""A user's Lightning script. It looks at one batch, and two ranks then note what they train on."""

import json
import sys
from pathlib import Path

import lightning
import torch
from torch.utils.data import DataLoader

from xrayfeed.trainer import TupleStream


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def training_step(self, batch):
        self.seen += batch["index"].tolist()
        return (self.weight * batch["image"]).mean()

    def on_train_end(self):
        Path(f"seen{self.global_rank}.json").write_text(json.dumps(self.seen))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


if __name__ == "__main__":
    recipe, endpoint, strategy, loaders = sys.argv[1:]
    stream = TupleStream(recipe, 3, endpoints=[endpoint])
    next(iter(stream))
    data = stream
    if int(loaders):
        data = DataLoader(stream, None, num_workers=int(loaders), multiprocessing_context="spawn")
    lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=strategy,
        max_epochs=1 if int(loaders) else 2,
        limit_train_batches=10,
        barebones=True,
    ).fit(Module(), data)
