"""The data that `train` and `evaluate` read: a stream, or real images."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from xrayfeed.cli.reading import Reading, first_option, remark_lines

if TYPE_CHECKING:
    from xrayfeed.generator.scans.inspection.labelled import LabelledImages
    from xrayfeed.protocol.recipes.recipe import Recipe
    from xrayfeed.trainer import TupleStream

Workers = Annotated[
    int | None, Option(min=0, help="The size of its own pool; 0 generates in this process.")
]


def read_real(folder: Path | None, recipe: "Recipe", reading: Reading) -> "LabelledImages | None":
    from xrayfeed.protocol.errors import InputError
    from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe
    from xrayfeed.protocol.support.progress import console

    if not folder:
        if reading:
            raise InputError(f"{first_option(reading)} is for real images; give their folder too")
        return None
    if not isinstance(recipe, RadiographRecipe):
        raise InputError("real labelled images are radiographs, and this recipe makes tomograms")
    from xrayfeed.generator.scans.inspection.labelled import read_labelled

    images = read_labelled(folder, recipe, reading)
    for line in remark_lines(images.remarks):
        console.print(line)
    return images


def open_stream(recipe: "Recipe", seed: int, device: str, **source: Any) -> "TupleStream":
    from xrayfeed.trainer import TupleStream
    from xrayfeed.trainer.data.sources import training_device

    labelled, on = recipe.with_labels(recipe.training.target), training_device(device)
    given = {name: value for name, value in source.items() if value is not None}
    return TupleStream(labelled, recipe.training.batch_size, seed, device=on, **given)
