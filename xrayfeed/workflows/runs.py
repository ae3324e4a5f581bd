"""A training run's folder, and the scores that it holds."""

import json
import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from xrayfeed.protocol.recipes.loading import load_recipe
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.runs import RECIPE, SUMMARY, checkpoint_of, folder_of
from xrayfeed.workflows.arguments import PathLike

if TYPE_CHECKING:
    from xrayfeed.trainer.checkpoints import Checkpoint
    from xrayfeed.trainer.networks.base import Network
    from xrayfeed.trainer.networks.own_parts import OwnLoss, OwnNetwork, OwnParts


@dataclass(frozen=True)
class Scores:
    """How a network does. The fields of other tasks are None.

    Attributes:
        tuples: how many it was scored on.
        loss: None if the network's own loss is not at hand.
        accuracy: for classes, with `classes` and `confusion` (true by predicted).
        iou: for masks, with `defects`, `defects_found`, `all_found_share` and
            `false_alarms_per_image`.
        mean_absolute_error: for defect fractions, with `bias`.
        residual_std: for fraction maps, with `residual_mean`, `residual_std_away_from_edges`, each
            of the `materials`, and the shares `within_1_sigma` and `within_2_sigma`.
    """

    tuples: int
    loss: float | None = None
    accuracy: float | None = None
    classes: list[str] | None = None
    confusion: list[list[int]] | None = None
    iou: float | None = None
    defects: int | None = None
    defects_found: int | None = None
    all_found_share: float | None = None
    false_alarms_per_image: float | None = None
    mean_absolute_error: float | None = None
    bias: float | None = None
    residual_mean: float | None = None
    residual_std: float | None = None
    residual_std_away_from_edges: float | None = None
    materials: dict[str, dict[str, float]] | None = None
    within_1_sigma: float | None = None
    within_2_sigma: float | None = None

    @classmethod
    def of(cls, values: dict[str, Any]) -> Self:
        return cls(**{each.name: values[each.name] for each in fields(cls) if each.name in values})

    def as_dict(self) -> dict[str, Any]:
        """The fields that are not None."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self.as_dict().items())
        return f"{type(self).__name__}({shown})"


@dataclass(frozen=True, repr=False)
class Summary(Scores):
    """The best checkpoint's scores, and how training went."""

    steps: int = 0
    best_step: int = 0
    tuples_trained: int = 0
    training_s: float = 0
    wait_share: float = 0
    device: str = ""
    ranks: int = 1
    tuples_by_worker: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    """A training run. It stands for its folder wherever a path is taken.

    Attributes:
        path: the run's folder, or the one of its checkpoints that was named.
        limits: after `train`, the shares of tuples that were cut off, starved or clipped.
    """

    path: Path
    own: "OwnParts" = field(repr=False)
    limits: dict[str, float] = field(default_factory=dict, repr=False)

    @property
    def folder(self) -> Path:
        return folder_of(self.path)

    @property
    def recipe(self) -> Recipe:
        """What it was trained on."""
        return load_recipe(self.folder / RECIPE)

    @property
    def summary(self) -> Summary | None:
        """Its `Scores`, with `steps`, `training_s`, `wait_share` and more; None until it ends."""
        path = self.folder / SUMMARY
        return Summary.of(json.loads(path.read_bytes())) if path.exists() else None

    def load_network(self) -> "Network":
        """The best checkpoint as a new module on the CPU, for images as the stream gives them."""
        return self._checkpoint().network

    def _checkpoint(self) -> "Checkpoint":
        from xrayfeed.trainer.checkpoints import load_checkpoint

        return load_checkpoint(self.path, self.own)

    def __fspath__(self) -> str:
        return os.fspath(self.path)


def load_run(
    run: PathLike, network: "OwnNetwork | str | None" = None, loss: "OwnLoss | str | None" = None
) -> Run:
    """Open a run's folder, or one of its checkpoints. No code is run but what you give here.

    Args:
        network: your own, if the run was trained with one.
        loss: your own, if `evaluate` is to report it.
    """
    from xrayfeed.trainer.checkpoints import read_header
    from xrayfeed.trainer.networks.own_parts import OwnParts

    read_header(checkpoint_of(Path(run)))
    known = run.own if isinstance(run, Run) else OwnParts()
    own = (known.network if network is None else network), (known.loss if loss is None else loss)
    return Run(Path(run), OwnParts.of(*own))
