"""The data that training and scoring read: a stream, or real images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe
from xrayfeed.protocol.support.progress import say
from xrayfeed.protocol.wire.keys import KeyPath
from xrayfeed.trainer import TupleStream
from xrayfeed.trainer.data.sources import training_device
from xrayfeed.workflows.arguments import PathLike

if TYPE_CHECKING:
    from xrayfeed.generator.scans.inspection.labelled import LabelledImages


class Generators(NamedTuple):
    """Where tuples come from, as arguments of `TupleStream`. None leaves its default."""

    workers: int | None
    endpoints: Sequence[str] | None
    key: KeyPath | None
    timeout_s: float | None

    def stream(self, recipe: Recipe, seed: int, device: str) -> TupleStream:
        labelled, on = recipe.with_labels(recipe.training.target), training_device(device)
        given = {name: value for name, value in self._asdict().items() if value is not None}
        return TupleStream(labelled, recipe.training.batch_size, seed, device=on, **given)


def read_real(
    folder: PathLike | None, recipe: Recipe, reading: Mapping[str, Any]
) -> "LabelledImages | None":
    if not folder:
        if reading:
            raise InputError(f"`{next(iter(reading))}` is for real images; give their folder too")
        return None
    if not isinstance(recipe, RadiographRecipe):
        raise InputError("real labelled images are radiographs, and this recipe makes tomograms")
    from xrayfeed.generator.scans.inspection.labelled import read_labelled

    images = read_labelled(Path(folder), recipe, reading)
    for remark in images.remarks:
        say(f"Note: {remark}")
    return images
