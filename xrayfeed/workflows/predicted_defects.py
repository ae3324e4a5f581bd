"""`predict` on real radiographs: a table, and pictures."""

import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count, groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from xrayfeed.generator.compute.threads import for_each
from xrayfeed.generator.scans.inspection.radiographs import Radiographs, read_radiographs
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.support.files import naming, refuse_outputs, reserved
from xrayfeed.protocol.support.progress import tracked
from xrayfeed.reports import sheet
from xrayfeed.reports.tables import write_table
from xrayfeed.trainer.networks.detection import DefectFinder, Finding

_TABLE, _OVERLAYS, _MASKS = "predictions.csv", "overlays", "predicted-masks"


@dataclass(frozen=True)
class Prediction:
    """What a network makes of one radiograph. The fields of other tasks are None.

    Attributes:
        file: the file or folder that was named, and None for an array.
        image: the image's name in it.
        unlike_training: whether it attenuates far more, or far less, than training's images.
        verdict: pass or reject, by its `score`, once `pod` has set a threshold.
        label: for classes, with `class_name` and `probability`.
        defects: for masks, with `defect_pixels` and the highest `probability`.
        mask: of 0 and 1. With an `output`, masks are files there instead.
    """

    file: Path | None
    image: str
    unlike_training: bool
    verdict: str | None = None
    score: float | None = None
    label: int | None = None
    class_name: str | None = None
    defects: int | None = None
    defect_pixels: int | None = None
    probability: float | None = None
    defect_fraction: float | None = None
    mask: Array | None = field(default=None, repr=False)

    def row(self) -> dict[str, Any]:
        """By the columns of `predictions.csv`."""
        answers = list(vars(self).items())[3:-1]
        return {
            "file": str(self.file or ""),
            "image": self.image,
            **{name.removesuffix("_name"): value for name, value in answers if value is not None},
            "unlike_training": int(self.unlike_training),
        }


@dataclass(frozen=True)
class Predictions:
    """A `Prediction` for each radiograph, in their order. It can be indexed and looped over.

    Attributes:
        remarks: what reading the images had to assume.
        paths: the table, and the folders of pictures and masks, that were written.
    """

    predictions: list[Prediction]
    remarks: list[str]
    paths: list[Path]

    def __len__(self) -> int:
        return len(self.predictions)

    def __iter__(self) -> Iterator[Prediction]:
        return iter(self.predictions)

    def __getitem__(self, number: int) -> Prediction:
        return self.predictions[number]


def predict_defects(
    network: DefectFinder,
    sources: Sequence[Path | Array],
    reading: Mapping[str, Any],
    output: Path | None,
    overlays: bool,
    check: bool,
    force: bool,
) -> Predictions:
    results = [output / name for name in (_TABLE, _OVERLAYS, _MASKS) if output]
    refuse_outputs(results, [each for each in sources if isinstance(each, Path)], force)
    rows: list[Prediction] = []
    remarks: dict[str, None] = {}
    with ExitStack() as stack:
        draft = None
        if output:
            output.parent.mkdir(parents=True, exist_ok=True)
            scratch = TemporaryDirectory(prefix=".predicting-", dir=output.parent)
            draft = Path(stack.enter_context(scratch))
            stack.enter_context(naming(output))
        for part in read_radiographs(sources, network.recipe, reading):
            remarks |= dict.fromkeys(part.remarks)
            unlike = network.are_unlike(part.images)
            odd_so_far = unlike.sum() + sum(row.unlike_training for row in rows)
            if check and odd_so_far > (len(rows) + len(unlike)) / 2:
                strength = np.median(network.strengths(part.images[unlike]))
                raise InputError(
                    f"{part.paths[unlike.argmax()] or 'the array'}: -ln(I/I0) is {strength:.2g} "
                    "times as great as in training. Check `flats`, `darks` and `values`, and that "
                    "this is the same product; `check=False` runs it all the same. "
                    f"{' '.join(part.remarks)}"
                )
            findings = list(tracked(network.findings(part.images), len(part.images), "Predicting"))
            if draft:
                _draw(draft, len(rows), part, findings, overlays)
            rows += [
                Prediction(path, name, is_odd, **found.values, mask=None if draft else found.mask)
                for path, name, is_odd, found in zip(
                    part.paths, part.names, unlike.tolist(), findings, strict=True
                )
            ]
        if odd := [row.image for row in rows if row.unlike_training]:
            remark = (
                f"{len(odd)} images, such as {odd[0]}, are unlike training's; see unlike_training."
            )
            remarks[remark] = None
        if draft:
            # As a path, a guarded name still leads to its file.
            write_table(draft / _TABLE, [row.row() for row in rows], guard="./")
            with reserved(results, force):
                for result in results:
                    shutil.rmtree(result, ignore_errors=True)
                    if (draft / result.name).exists():
                        shutil.move(draft / result.name, result)
    return Predictions(rows, list(remarks), [result for result in results if result.exists()])


def _draw(
    folder: Path, first: int, part: Radiographs, findings: list[Finding], overlays: bool
) -> None:
    """Images of one row are drawn under each other, as the sinogram that they came from."""
    masks = [finding.mask for finding in findings]
    captions = [finding.caption for finding in findings]
    pictures: list[tuple[int, str, Array, Array | None, str]]
    pictures = list(zip(count(), part.names, part.images[:, 0], masks, captions))
    if part.images.shape[2] == 1:
        pictures = []
        sources = [
            (path, name.rpartition("[")[0] or name)
            for path, name in zip(part.paths, part.names, strict=True)
        ]
        for (_, name), group in groupby(range(len(sources)), sources.__getitem__):
            rows = list(group)
            marks = [mask for row in rows if (mask := masks[row]) is not None]
            mask, caption = (
                np.concatenate(marks) if marks else None,
                f"first line: {captions[rows[0]]}",
            )
            pictures.append((rows[0], name, part.images[rows, 0, 0], mask, caption))

    def save(number: int) -> None:
        row, name, image, mask, caption = pictures[number]
        # Its number is its row of the table, and keeps like-named files apart.
        file = f"{first + row:05}-{re.sub(r'[^-.A-Za-z0-9]+', '_', name)[:100]}.png"
        if mask is not None:
            (folder / _MASKS).mkdir(exist_ok=True)
            Image.fromarray(mask > 0).save(folder / _MASKS / file)
        if overlays:
            (folder / _OVERLAYS).mkdir(exist_ok=True)
            sheet.overlay(image, mask, caption).save(folder / _OVERLAYS / file, compress_level=1)

    for_each(save, len(pictures), "Drawing")
