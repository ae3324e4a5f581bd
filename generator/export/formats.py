"""Each format's files for one tuple, and those that list all tuples once they are there."""

import csv
import io
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tifffile
from PIL import Image

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import PER_DEFECT, Array, Batch
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe
from xrayfeed.protocol.splits import split_of
from xrayfeed.protocol.support.files import atomic, write_bytes

Entry = dict[str, Any]
"""A tuple's line in the data set's list."""

# All that any format puts a tuple's files in.
FOLDERS = (
    "tuples",
    "images",
    "labels",
    "image",
    "mask",
    "thickness_mm",
    "instances",
    "fractions",
    "clean",
)
_VALIDATION_EVERY = 10
# Half of a grey level, and a little for the rounding of another processor.
_LEVEL_WITH_ROUNDING = 0.55


def _written(write: Callable[[io.BytesIO], object]) -> bytes:
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def _tiff(planes: Array, is_log: bool) -> bytes:
    layout: dict[str, Any] = {
        "photometric": "minisblack",
        "metadata": {"values": "log"} if is_log else {},
    }
    return _written(lambda to: tifffile.imwrite(to, planes, **layout))


class Format(ABC):
    # Labels that it needs, whatever the recipe asks for.
    labels: ClassVar[tuple[str, ...]] = ()

    def __init__(self, recipe: Recipe, white: float) -> None:
        """`white` is the value that a PNG picture shows as 255."""
        self._recipe, self._white = recipe, white

    @abstractmethod
    def files(self, name: str, one: Batch) -> dict[str, bytes]:
        """By their paths. The first holds the image."""

    @abstractmethod
    def read_image(self, path: Path, like: Array) -> Array:
        """Where the file keeps too few digits to tell it from `like`, it has that one's values."""

    def defects(self, one: Batch) -> list[Entry]:
        names = [name for name in PER_DEFECT if name in one and name != "instances"]
        keys = [{"boxes": "box", "kinds": "kind"}.get(name, name) for name in names]
        rows = zip(*(one[name].tolist() for name in names), strict=True)
        return [dict(zip(keys, row, strict=True)) for row in rows]

    def object_of(self, entry: Entry) -> int:
        """With `deformation.volumes`, training's tuples show the same objects again and again."""
        volumes = isinstance(self._recipe, RadiographRecipe) and self._recipe.deformation.volumes
        index: int = entry["index"]
        return index % volumes if volumes and split_of(index) == "train" else index

    def finish(self, folder: Path, entries: Callable[[], Iterator[Entry]]) -> None:  # noqa: B027
        """Write what lists all tuples."""


class Npz(Format):
    def files(self, name: str, one: Batch) -> dict[str, bytes]:
        arrays: dict[str, Any] = one
        return {f"tuples/{name}.npz": _written(lambda to: np.savez(to, **arrays))}

    def read_image(self, path: Path, like: Array) -> Array:
        with np.load(path) as arrays:
            return np.asarray(arrays["image"])


class Tiff(Format):
    """Laid out as a folder of real labelled images is."""

    def files(self, name: str, one: Batch) -> dict[str, bytes]:
        maps = {key: planes for key, planes in one.items() if planes.ndim == 3 and len(planes)}
        is_radiograph = isinstance(self._recipe, RadiographRecipe)
        return {
            f"{key}/{name}.tif": _tiff(maps[key], is_radiograph and key in ("image", "clean"))
            for key in dict.fromkeys(["image", *maps])
        }

    def read_image(self, path: Path, like: Array) -> Array:
        return np.asarray(tifffile.imread(path)).reshape(like.shape)

    def finish(self, folder: Path, entries: Callable[[], Iterator[Entry]]) -> None:
        labels = [name for name in ("label", "defect_fraction") if name in self._recipe.labels]
        has_mask = "mask" in self._recipe.labels
        with atomic(folder / "labels.csv") as draft, draft.open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["file", "index", *labels, *["mask"] * has_mask, "object"])
            for entry in entries():
                image = image_of(entry)
                mask = [image.replace("image", "mask", 1)] * has_mask
                values = (entry[name] for name in labels)
                table.writerow([image, entry["index"], *values, *mask, self.object_of(entry)])


class _Pictures(Format):
    """For detectors of objects, whose loaders take 8-bit pictures, in grey or in colour."""

    labels: ClassVar[tuple[str, ...]] = ("boxes", "visibility", "size_mm")
    _recipe: RadiographRecipe

    def __init__(self, recipe: Recipe, white: float) -> None:
        super().__init__(recipe, white)
        if not (isinstance(recipe, RadiographRecipe) and recipe.most_defects):
            raise InputError(
                "COCO and YOLO list defects, and this recipe has none; use npz or tiff"
            )
        if recipe.channels > 3:
            raise InputError(
                f"a picture holds 3 channels, not this recipe's {recipe.channels}; use npz or tiff"
            )

    def files(self, name: str, one: Batch) -> dict[str, bytes]:
        levels = np.rint(one["image"] * (255 / self._white)).clip(0, 255).astype(np.uint8)
        colours = np.pad(levels, [(0, 3 - len(levels)), (0, 0), (0, 0)]).transpose(1, 2, 0)
        picture = Image.fromarray(levels[0] if len(levels) == 1 else colours)
        return {
            f"images/{name}.png": _written(lambda to: picture.save(to, "PNG", compress_level=1))
        }

    def read_image(self, path: Path, like: Array) -> Array:
        with Image.open(path) as picture:
            levels = np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)[: len(like)]
        step = np.float32(self._white / 255)
        is_alike = np.abs((like / step).clip(0, 255) - levels) < _LEVEL_WITH_ROUNDING
        return np.where(is_alike, like, levels * step)


class Coco(_Pictures):
    labels = (*_Pictures.labels, "instances")

    def defects(self, one: Batch) -> list[Entry]:
        from pycocotools import mask

        found = super().defects(one)
        for defect, plane in zip(found, one["instances"], strict=True):
            runs = mask.encode(np.asfortranarray(plane))
            defect |= {"area": int(mask.area(runs)), "runs": runs["counts"].decode()}
        return found

    def finish(self, folder: Path, entries: Callable[[], Iterator[Entry]]) -> None:
        rows, columns = self._recipe.image_size
        # Ids count from 1, and not by the index, which may be too large for a double.
        images = (
            {"id": n, "file_name": Path(image_of(entry)).name, "height": rows, "width": columns}
            for n, entry in enumerate(entries(), 1)
        )
        defects = (
            (n, defect) for n, entry in enumerate(entries(), 1) for defect in entry["defects"]
        )
        annotations = (
            {
                "id": number,
                "image_id": image,
                "category_id": 1 + defect["kind"],
                "bbox": [*defect["box"][:2], *np.subtract(defect["box"][2:], defect["box"][:2])],
                "area": defect["area"],
                "segmentation": {"size": [rows, columns], "counts": defect["runs"]},
                "iscrowd": 0,
                "visibility": defect["visibility"],
                "size_mm": defect["size_mm"],
            }
            for number, (image, defect) in enumerate(defects, 1)
        )
        whole = {
            "info": {"description": f"Synthetic radiographs. {self._recipe.description}"},
            "licenses": [],
            "categories": [{"id": n, "name": x} for n, x in enumerate(self._recipe.kind_names, 1)],
            "images": list(images),
            "annotations": list(annotations),
        }
        write_bytes(folder / "annotations.json", json.dumps(whole).encode())


class Yolo(_Pictures):
    def files(self, name: str, one: Batch) -> dict[str, bytes]:
        boxes = one["boxes"] / np.tile(self._recipe.image_size[::-1], 2)
        shares = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
        lines = (
            f"{kind} {' '.join(f'{share:.7f}' for share in own)}"
            for kind, own in zip(one["kinds"], shares, strict=True)
        )
        return super().files(name, one) | {f"labels/{name}.txt": _text(lines)}

    def finish(self, folder: Path, entries: Callable[[], Iterator[Entry]]) -> None:
        # Whole runs of indices, since each holds every class once.
        classes = len(self._recipe.class_names)
        lists: dict[str, list[str]] = {"train": [], "val": []}
        for number, entry in enumerate(entries()):
            is_held = split_of(entry["index"]) != "train"
            number = self.object_of(entry) if self._recipe.deformation.volumes else number
            is_held |= number // classes % _VALIDATION_EVERY == 1
            lists["val" if is_held else "train"].append(f"./{image_of(entry)}")
        for part, names in lists.items():
            write_bytes(folder / f"{part}.txt", _text(names))
        # As JSON, any name is valid YAML, and stays text.
        names_line = f"names: {json.dumps(self._recipe.kind_names, ensure_ascii=False)}"
        write_bytes(folder / "data.yaml", _text(["train: train.txt", "val: val.txt", names_line]))


FORMATS: dict[str, type[Format]] = {"npz": Npz, "tiff": Tiff, "coco": Coco, "yolo": Yolo}


def image_of(entry: Entry) -> str:
    return str(entry["files"][0]["path"])


def _text(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
