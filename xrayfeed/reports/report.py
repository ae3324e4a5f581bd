"""A run's report: one HTML page that needs no other file."""

import base64
import io
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jinja2
import numpy as np
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe
from xrayfeed.protocol.runs import CURVES, FIGURES, PREVIEW, RECIPE, REPORT
from xrayfeed.protocol.support.files import write_bytes
from xrayfeed.reports import figures, sheet
from xrayfeed.trainer.evaluation.worst_cases import Case

# An image of one row is drawn this share of its width high.
_LINE_HEIGHT = 1 / 6


def write_report(
    folder: Path, recipe: Recipe, cases: list[Case], seed: int | None, **text: Any
) -> None:
    """`seed` makes the cases again, and is None for real images."""
    with TemporaryDirectory() as scratch:
        figures.draw_curves(curves := Path(scratch) / "curves.png", _logged(folder / CURVES))
        pictures = {"curves": curves, "samples": folder / PREVIEW}
        pictures |= {name: folder / name for name in FIGURES if isinstance(recipe, TomogramRecipe)}
        embedded = {name: _address(path.read_bytes()) for name, path in pictures.items()}
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    page = environment.from_string((files(__package__) / "report.html").read_text("utf-8")).render(
        name=folder.resolve().name,
        description=recipe.description,
        recipe=(folder / RECIPE).read_text("utf-8"),
        pictures=embedded,
        figures=[embedded[name] for name in FIGURES if name in embedded],
        cases=[(case, list(map(_embedded, _pictures(recipe, case)))) for case in cases],
        seed=seed,
        **text,
    )
    write_bytes(folder / REPORT, page.encode(errors="replace"))


def _logged(folder: Path) -> dict[str, Array]:
    """Each curve's steps and values, over all of a run's starts."""
    events: Any = EventAccumulator(str(folder), {"scalars": 0})
    tags = events.Reload().Tags()["scalars"]
    return {tag: np.array([(e.step, e.value) for e in events.Scalars(tag)]).T for tag in tags}


def _pictures(recipe: Recipe, case: Case) -> Iterator[Image.Image]:
    image, task = _tall(case.image[0]), recipe.training.task
    if isinstance(recipe, TomogramRecipe):
        error = np.abs(case.answer - case.truth).max(axis=0)
        yield sheet.overlay(image, None, recipe.channel_names[0])
        yield sheet.overlay(error, None, f"error of the fractions, up to {error.max():.2g}")
    elif task == "segment":
        yield sheet.overlay(image, _tall(case.truth[0]), "true defects")
        yield sheet.overlay(image, _tall(case.answer[0]), "marked by the network")
    elif task == "classify":
        truth, answer = (recipe.class_names[int(each)] for each in (case.truth, case.answer))
        yield sheet.overlay(image, None, f"{truth}; taken for {answer}")
    else:
        yield sheet.overlay(
            image, None, f"a fraction of {case.truth:.3g}; read as {case.answer:.3g}"
        )


def _tall(plane: Array) -> Array:
    return plane.repeat(1 + int(plane.size * _LINE_HEIGHT), axis=0) if len(plane) == 1 else plane


def _embedded(picture: Image.Image) -> str:
    picture.save(buffer := io.BytesIO(), "PNG")
    return _address(buffer.getvalue())


def _address(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
