"""`xrayfeed`, noting the indices and images of every training step in a file for each rank."""

import hashlib
import json
import os

from xrayfeed.cli.main import main
from xrayfeed.trainer.training.learner import Learner

step = Learner.step


def watched_step(self, batch, *rest):
    loss = step(self, batch, *rest)
    images = hashlib.sha256(batch["image"].numpy().tobytes()).hexdigest()
    weights = sum(weight.sum().item() for weight in self.network.parameters())
    with open(f"{os.environ['SEEN']}.{os.environ.get('RANK', 0)}", "a") as file:  # noqa: PTH123
        print(json.dumps([batch["index"][0].item(), images, weights]), file=file)
    return loss


Learner.step = watched_step
main()
