"""A look at what a recipe makes."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol.errors import check_within
from xrayfeed.protocol.layout import Batch, all_fields
from xrayfeed.protocol.recipes.loading import RecipeLike, load_recipe
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.support.files import refuse_outputs
from xrayfeed.protocol.support.progress import console
from xrayfeed.reports import sheet
from xrayfeed.workflows.arguments import Changes, PathLike, optional_path
from xrayfeed.workflows.pictures import Picture, check_png


@dataclass(frozen=True)
class Preview(Picture):
    """Some tuples. A notebook shows them as a contact sheet, with their labels drawn in.

    Attributes:
        batch: the tuples, as NumPy arrays.
        device: where they were made.
        limits: the shares that are cut off, starved of photons or clipped.
        remarks: those shares in words, where they are not 0.
    """

    recipe: Recipe = field(repr=False)
    batch: Batch = field(repr=False)
    device: str
    limits: dict[str, float]
    remarks: list[str]

    def _draw(self, path: Path) -> None:
        sheet.draw_sheet(path, self.recipe, self.batch)


def preview(
    recipe: RecipeLike,
    output: PathLike | None = None,
    *,
    count: int = 12,
    start: int = 0,
    seed: int = 0,
    changes: Changes | None = None,
    device: str = "auto",
    force: bool = False,
) -> Preview:
    """Make `count` tuples from the index `start` on, and draw them.

    Args:
        output: a PNG file to write.
    """
    check_within("count", count, 1, 144)
    if path := optional_path(output):
        check_png(path)
        refuse_outputs([path], [], force)
    chosen = load_recipe(recipe, changes)
    labelled = chosen.with_labels(*(name for name in sheet.LABELS if name in all_fields(chosen)))
    if getattr(chosen, "contaminants", None):
        labelled = labelled.with_labels("boxes")
    with console.status("Generating (kernels are compiled on first use)"):
        source = TupleSource(labelled, device)
        batch = source.generate(seed, start, count) | {"index": start + np.arange(count)}
    limits = sheet.limit_shares(batch), sheet.limit_lines(batch)
    made = Preview(labelled, batch, source.description, *limits)
    if path:
        made.save_picture(path, force)
    return made
