"""What a run shows while it trains: a bar, a line for each validation, and TensorBoard's curves."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

import rich.progress
import torch
from torch.utils.tensorboard import SummaryWriter

from xrayfeed.protocol.support.progress import console
from xrayfeed.trainer.checkpoints import Progress

# Reading the loss makes the host wait for the GPU.
_LOG_EVERY = 10


class TrainingLog:
    def __init__(self, folder: Path, progress: Progress, steps: int) -> None:
        self._progress, self._every = progress, min(_LOG_EVERY, steps)
        # Hides what a killed run logged after its last checkpoint.
        self._curves = SummaryWriter(str(folder), purge_step=progress.step + 1, flush_secs=10)
        self._bar = rich.progress.Progress(
            *rich.progress.Progress.get_default_columns(),
            "{task.fields[figures]}",
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("Training", total=1, figures="")

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if console.is_terminal:
            self._bar.stop()
        self._curves.close()

    def stepped(self, loss: torch.Tensor, share_done: float) -> None:
        progress = self._progress
        self._bar.update(self._task, completed=share_done)
        if progress.step % self._every == 0:
            value, waiting = loss.item(), progress.wait_share
            rate = progress.tuples / progress.trained_s
            self._log({"train/loss": value, "data/wait_share": waiting, "data/tuples_per_s": rate})
            figures = f"step {progress.step}, loss {value:.3g}, waiting {waiting:.1%}"
            self._bar.update(self._task, figures=figures)

    def validated(self, result: Mapping[str, float], metric: str) -> None:
        self._log({f"validation/{name}": result[name] for name in ("loss", metric)})
        console.print(
            f"step {self._progress.step}: validation loss {result['loss']:.3g}, {metric} "
            f"{result[metric]:.3g}; waited for data {self._progress.wait_share:.1%} of the time"
        )

    def _log(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._curves.add_scalar(name, value, self._progress.step)
