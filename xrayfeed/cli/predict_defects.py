"""`predict` on real radiographs: a table, and pictures."""

import re
import shutil
from collections import Counter
from collections.abc import Iterator
from itertools import count, groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from xrayfeed.cli import options
from xrayfeed.cli.reading import Reading, remark_lines
from xrayfeed.generator.compute.threads import for_each
from xrayfeed.generator.scans.inspection.radiographs import Radiographs, read_radiographs
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.support.files import naming, refuse_outputs, reserved
from xrayfeed.protocol.support.progress import tracked
from xrayfeed.reports import sheet
from xrayfeed.reports.tables import write_table
from xrayfeed.trainer.networks.base import Network
from xrayfeed.trainer.networks.detection import DefectFinder, Finding

_TABLE, _OVERLAYS, _MASKS = "predictions.csv", "overlays", "predicted-masks"


def predict_defects(
    network: Network,
    files: list[Path],
    reading: Reading,
    output: Path,
    overlays: bool,
    check: bool,
    force: bool,
) -> tuple[dict[str, Any], list[str]]:
    assert isinstance(network, DefectFinder)
    results = [output / name for name in (_TABLE, _OVERLAYS, _MASKS)]
    refuse_outputs(results, files, force)
    rows: list[dict[str, Any]] = []
    remarks: dict[str, None] = {}
    output.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".predicting-", dir=output.parent) as name, naming(output):
        draft = Path(name)
        for part in read_radiographs(files, network.recipe, reading):
            remarks |= dict.fromkeys(part.remarks)
            unlike = network.are_unlike(part.images)
            odd_so_far = unlike.sum() + sum(row["unlike_training"] for row in rows)
            if check and odd_so_far > (len(rows) + len(unlike)) / 2:
                strength = np.median(network.strengths(part.images[unlike]))
                raise InputError(
                    f"{part.paths[unlike.argmax()]}: -ln(I/I0) is {strength:.2g} times as great as "
                    "in training. Check --flats, --darks and --values, and that this is the same "
                    f"product; --no-check runs it all the same. {' '.join(part.remarks)}"
                )
            findings = list(tracked(network.findings(part.images), len(part.images), "Predicting"))
            _draw(draft, len(rows), part, findings, overlays)
            for path, image, finding, is_odd in zip(
                part.paths, part.names, findings, unlike, strict=True
            ):
                rows.append(
                    {
                        "file": str(path),
                        "image": image,
                        **finding.values,
                        "unlike_training": int(is_odd),
                    }
                )
        if odd := [row["image"] for row in rows if row["unlike_training"]]:
            remarks[
                f"{len(odd)} images, such as {odd[0]}, are unlike training's; see the table."
            ] = None
        # As a path, a guarded name still leads to its file.
        write_table(draft / _TABLE, rows, guard="./")
        with reserved(results, force):
            for result in results:
                shutil.rmtree(result, ignore_errors=True)
                if (draft / result.name).exists():
                    shutil.move(draft / result.name, result)
    written = ", ".join(result.name for result in results if result.exists())
    lines = [*remark_lines(remarks), *_summary(rows), f"Wrote {written} to {output}."]
    return {"path": str(results[0]), "predictions": rows, "remarks": list(remarks)}, lines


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


def _summary(rows: list[dict[str, Any]]) -> Iterator[str]:
    if "verdict" in rows[0]:
        rejected = sum(row["verdict"] == "reject" for row in rows)
        yield f"Rejected {rejected:,} of {len(rows):,} images."
    if "defect_fraction" in rows[0]:
        fractions = [row["defect_fraction"] for row in rows]
        yield (
            f"The defect fraction of {len(rows):,} images is {np.mean(fractions):.4f} in the mean, "
            f"from {min(fractions):.4f} to {max(fractions):.4f}."
        )
        return
    key = "class" if "class" in rows[0] else "defects"
    yield from options.table([(key, "images"), *sorted(Counter(row[key] for row in rows).items())])
