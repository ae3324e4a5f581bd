"""A folder of real radiographs with their labels. docs/real-images.md describes it."""

import math
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from natsort import natsorted
from scipy import sparse

from xrayfeed.generator.io.images import image_files
from xrayfeed.generator.io.masks import open_masks
from xrayfeed.generator.scans.inspection.label_table import Row, read_table
from xrayfeed.generator.scans.inspection.radiographs import read_radiographs
from xrayfeed.generator.scans.reading.settings import has_geometry, read_settings
from xrayfeed.generator.scans.reading.values import binned
from xrayfeed.generator.scans.scan import sorted_images
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array, Batch
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe

_MAX_BYTES = 2**33
_COMPARED_SIDE, _FEWEST_IN_A_SERIES = 32, 4
# Against any two images: how little the views of a series differ, and how much two objects do.
_ALIKE, _UNLIKE = 0.3, 0.75


class LabelledImages(NamedTuple):
    """`batch` has `image` and the training's target. Images of one object share a `group`."""

    batch: Batch
    groups: Array
    remarks: list[str]


class _Label(NamedTuple):
    value: Any
    # Empty if the table names no object.
    object: str = ""


def read_labelled(
    folder: Path, recipe: RadiographRecipe, reading: Mapping[str, Any]
) -> LabelledImages:
    """`folder` may also be the table itself. Images are in the order of their paths."""
    target = recipe.training.target
    labels = _labels_by_path(folder, recipe, reading)
    parts, total = [], 0
    for part in read_radiographs(natsorted(sorted(labels)), recipe, reading):
        parts.append(part)
        if (total := total + part.images.nbytes) > _MAX_BYTES:
            raise InputError(f"{folder} holds over 8 GiB of images as float32; use fewer")
    counts = Counter(path for part in parts for path in part.paths if path)
    values = [
        _masks(labels[path].value, count, recipe)
        if target == "mask"
        else np.full(count, labels[path].value)
        for path, count in counts.items()
    ]
    objects = _objects({path: labels[path] for path in counts}, target == "label")
    images = np.concatenate([part.images for part in parts])
    groups = np.repeat(np.unique(objects, return_inverse=True)[1], list(counts.values()))
    if not any(label.object for label in labels.values()):
        groups = _with_series_joined(groups, images)
    return LabelledImages(
        {"image": images, target: np.concatenate(values)}, groups, parts[-1].remarks
    )


def _with_series_joined(groups: Array, images: Array) -> Array:
    """Files that follow each other, and are far more alike than others, show the same object."""
    factors = [-(-side // _COMPARED_SIDE) for side in images.shape[2:]]
    small = np.array([binned(image, *factors).ravel() for image in images])
    others = np.random.default_rng(0).permutation(len(small))
    near, far = (
        np.square(small[1:] - each).sum(axis=1) for each in (small[:-1], small[others[1:]])
    )
    changes = np.flatnonzero(np.diff(groups))
    if len(changes) < _FEWEST_IN_A_SERIES or np.median(near[changes]) >= _ALIKE * np.median(far):
        return groups
    joined = changes[near[changes] < _UNLIKE * np.median(far)]
    links = np.ones(len(joined)), (groups[joined], groups[joined + 1])
    graph = sparse.coo_array(links, (groups.max() + 1,) * 2)
    return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1][groups])


def _objects(labels: Mapping[Path, _Label], are_classes: bool) -> list[str]:
    """Each file's object: the one that is named, or its scan, or its folder, or the file itself."""
    if any(label.object for label in labels.values()):
        return [label.object or str(path) for path, label in labels.items()]
    folders: dict[Path, set[Any]] = {}
    for path, label in labels.items():
        folders.setdefault(path.parent, set()).add(label.value if are_classes else None)
    # One or two folders to a class sort images by class or by day, and more sort them by object.
    per_class = Counter(value for values in folders.values() for value in values)
    are_objects = min(per_class.values()) > 2
    joined = {folder for folder in folders if are_objects or has_geometry(folder)}
    return [str(p.parent if p.parent in joined and not p.is_dir() else p) for p in labels]


def _labels_by_path(
    folder: Path, recipe: RadiographRecipe, reading: Mapping[str, Any]
) -> dict[Path, _Label]:
    if not folder.exists():
        raise InputError(f"there is no folder {folder}")
    target = recipe.training.target
    inside = {path.name.lower(): path for path in folder.iterdir()} if folder.is_dir() else {}
    if target == "mask" and "masks" in inside:
        masks = {path.stem.lower(): path for path in image_files(inside["masks"])}
        given = {key: value for key, value in reading.items() if key != "level_air"}
        images = sorted_images(folder, False, *read_settings(folder, None, given)[:2]).views
        if not images:
            raise InputError(f"{folder} holds masks, but no images")
        if bare := [path.name for path in images if path.stem.lower() not in masks]:
            raise InputError(
                f"{inside['masks']} needs a mask for each image; there is none for {bare}"[:400]
            )
        return {path: _Label(masks[path.stem.lower()]) for path in images}
    if not (table := inside.get("labels.csv") if folder.is_dir() else folder):
        way = ", or a folder masks with a mask named as each image" * (target == "mask")
        raise InputError(f"{folder} needs labels.csv, with the columns file and {target}{way}")
    labels: dict[Path, _Label] = {}
    for row in read_table(table, target):
        try:
            path = _existing(table, row.cells["file"])
            label = _Label(_value(table, row, recipe), row.cells.get("object", "").casefold())
            if labels.setdefault(path, label) != label:
                raise ValueError(f"{path.name} has another {target} or object further up; keep one")
        except ValueError as error:
            raise InputError(f"{table}, line {row.line}: {error}") from None
    return labels


def _existing(table: Path, name: str) -> Path:
    # Without dots, two spellings of one path are equal.
    path = Path(os.path.normpath(table.parent / name.replace("\\", "/")))
    if not name or not path.exists():
        raise ValueError(f"there is no file {name!r:.80} beside the table")
    return path


def _value(table: Path, row: Row, recipe: RadiographRecipe) -> Any:
    target = recipe.training.target
    text = row.cells[target]
    if target == "mask":
        return _existing(table, text)
    names = [name.lower() for name in recipe.class_names]
    try:
        number = float(text.removesuffix("%").replace(",", ".")) / (100 if "%" in text else 1)
    except ValueError:
        number = (
            names.index(text.lower()) if target == "label" and text.lower() in names else math.nan
        )
    if target == "defect_fraction" and 0 <= number <= 1:
        return np.float32(number)
    if target == "label" and number in range(len(names)):
        return np.int64(number)
    classes = ", ".join(f"{n} ({name})" for n, name in enumerate(recipe.class_names))
    wanted = f"one of {classes}" if target == "label" else "from 0 to 1, or end in %"
    raise ValueError(f"{target} is {text!r:.40}, and should be {wanted}")


def _masks(path: Path, count: int, recipe: RadiographRecipe) -> Array:
    """A bin that holds any marked pixel is a defect."""
    rows, columns = recipe.image_size
    frames = open_masks(path)
    if rows == 1 and len(frames) == 1:
        frames = frames.from_sinograms(path.name)
    down, across = frames.shape[0] // rows, frames.shape[1] // columns
    if len(frames) != count or not across or down != (across if rows > 1 else 1):
        raise InputError(
            f"{path} holds {len(frames)} masks of {frames.shape[0]} x {frames.shape[1]} pixels, "
            f"for {count} images of {rows} x {columns}; give each image a mask of its size"
        )
    masks = (frames.read(n)[: rows * down, : columns * across] for n in range(count))
    return np.array(
        [m.reshape(1, rows, down, columns, across).any((2, 4)) for m in masks], np.uint8
    )
