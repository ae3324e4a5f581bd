"""Trials for the probability of detection: each tuple with one defect, and its twin with none."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.loading import load_recipe
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe
from xrayfeed.protocol.recipes.schema.values import Span
from xrayfeed.protocol.splits import TEST_START
from xrayfeed.trainer.data.feed import held_out
from xrayfeed.trainer.data.sources import Tensors
from xrayfeed.trainer.data.stream import TupleStream
from xrayfeed.trainer.networks.detection import DefectFinder

# A mark this near to a defect is on it.
_NEAR_PIXELS = 2
# The threshold rests on 40 false alarms, which leaves their rate uncertain by a sixth. At a very
# low rate that would take too long, and 10 serve.
_ALARMS, _FEWEST_ALARMS, _MANY_TUPLES = 40, 10, 20_000

OpenStream = Callable[[Recipe], TupleStream]


class Trials(NamedTuple):
    """Of the tuples whose twin raised no alarm, so that no hit is a false alarm in disguise."""

    kinds: Array
    sizes_mm: Array
    hits: Array
    threshold: float
    clean_tuples: int
    false_alarm_rate: float


class Twins(NamedTuple):
    clean: RadiographRecipe
    dirty: RadiographRecipe
    # Among the recipe's `kind_names`, those that are tried.
    kinds: list[int]

    @property
    def section(self) -> Literal["contaminants", "foreign_objects"]:
        return "contaminants" if self.dirty.kinds else "foreign_objects"


def twins_of(recipe: Recipe, size_mm: Span | None) -> Twins:
    if not (isinstance(recipe, RadiographRecipe) and (recipe.kinds or recipe.foreign_objects)):
        raise InputError(
            "pod needs defects that have a size; add [contaminants] or [foreign_objects] to the "
            "recipe, or give one that has them as `recipe`"
        )
    changes: dict[str, Any] = {"min_visibility": 0, "deformation.volumes": None}
    section, titles = "contaminants", [kind.title for kind in recipe.kinds]
    for number, title in enumerate(titles):
        own = {"weight": 1 / titles.count(title), "log_uniform": True}
        own |= {"size_mm": size_mm} if size_mm else {}  # type: ignore[dict-item]
        changes |= {f"contaminants.kinds.{number}.{key}": value for key, value in own.items()}
    if recipe.foreign_objects and not titles:
        if size_mm:
            raise InputError(
                "`size_mm` is for contaminants; change foreign_objects.scale in the recipe"
            )
        section, titles = "foreign_objects", [recipe.foreign_objects.material]
    clean, dirty = (
        load_recipe(recipe, changes | {f"{section}.counts": [count], "labels": labels})
        for count, labels in ((0, ["mask"]), (1, ["instances", "size_mm"]))
    )
    assert isinstance(clean, RadiographRecipe) and isinstance(dirty, RadiographRecipe)
    return Twins(clean, dirty, sorted({recipe.kind_names.index(title) for title in titles}))


@torch.inference_mode()
def run_trials(
    network: DefectFinder, twins: Twins, tuples: int, rate: float, open_stream: OpenStream
) -> Trials:
    """The threshold is the lowest at which at most that `rate` of clean images raise an alarm."""
    if not 0 < rate <= 0.5:
        raise InputError(f"the false-alarm rate must be above 0 and at most 0.5, got {rate}")
    clean_tuples = math.ceil(max(tuples, _FEWEST_ALARMS / rate, min(_ALARMS / rate, _MANY_TUPLES)))

    def scored(recipe: Recipe, count: int, doing: str) -> Iterator[tuple[Tensors, torch.Tensor]]:
        with open_stream(recipe) as stream:
            network.to(stream.device).eval()
            for batch in held_out(stream, TEST_START, count, doing):
                yield batch, network.suspicion(network(batch["image"]), twins.section)

    alarms = np.concatenate(
        [
            # Defects of the recipe's other sections are no false alarms.
            _highest(suspicion, ~_around(batch["mask"]))
            for batch, suspicion in scored(twins.clean, clean_tuples, "Scoring clean tuples")
        ]
    )
    threshold = np.sort(alarms)[len(alarms) - 1 - int(rate * len(alarms))]
    found = []
    for batch, suspicion in scored(twins.dirty, tuples, "Scoring tuples with one defect"):
        is_tried = torch.isin(batch["kinds"], torch.tensor(twins.kinds).to(batch["kinds"]))
        row = torch.arange(len(is_tried)), is_tried.byte().argmax(dim=1).cpu()
        highest = _highest(suspicion, _around(batch["instances"][row][:, None]))
        columns = is_tried.any(dim=1), batch["kinds"][row], batch["size_mm"][row]
        found.append((*(column.cpu().numpy() for column in columns), highest > threshold))
    is_there, kinds, sizes_mm, hits = map(np.concatenate, zip(*found, strict=True))
    kept = is_there & (alarms[:tuples] <= threshold)
    measured = float(np.mean(alarms > threshold))
    return Trials(kinds[kept], sizes_mm[kept], hits[kept], float(threshold), len(alarms), measured)


def _around(mask: torch.Tensor) -> torch.Tensor:
    return functional.max_pool2d(mask.float(), 1 + 2 * _NEAR_PIXELS, 1, _NEAR_PIXELS) > 0


def _highest(suspicion: torch.Tensor, where: torch.Tensor) -> Array:
    if suspicion.ndim > 1:
        suspicion = suspicion.masked_fill(~where, -math.inf).amax(dim=(1, 2, 3))
    return suspicion.cpu().numpy()
