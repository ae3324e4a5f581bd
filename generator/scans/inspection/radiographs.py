"""Real radiographs, in the form that a recipe's generated ones have."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xrayfeed.generator.compute.jit import core_count
from xrayfeed.generator.io import hdf5
from xrayfeed.generator.io.frames import Frames, page_names, reading
from xrayfeed.generator.io.images import (
    FORMATS,
    image_files,
    is_image,
    open_file,
    open_frames,
    visible_files,
)
from xrayfeed.generator.scans.inspection.exposure import Exposure
from xrayfeed.generator.scans.reading import scanners
from xrayfeed.generator.scans.reading.folders import Sorted, matching
from xrayfeed.generator.scans.reading.settings import merged, own_file, read_settings
from xrayfeed.generator.scans.reading.values import holds_logs
from xrayfeed.generator.scans.scan import sorted_images
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.loading import parse_part, plain
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe
from xrayfeed.protocol.recipes.schema.scans import ScanSettings

_PIXELS_AT_ONCE = 2**25
# Each holds its file open.
_TASKS_AT_ONCE = 64
_NO_IMAGES = (
    *scanners.SUFFIXES,
    ".toml",
    ".csv",
    ".tsv",
    ".json",
    ".xml",
    ".md",
    ".pdf",
    ".xlsx",
    ".db",
)
_NAMES_SHOWN = 20


class Radiographs(NamedTuple):
    """(image, channel, row, column) of -ln(I/I0), each with the path that it was asked for by."""

    paths: list[Path | None]
    names: list[str]
    images: Array
    remarks: list[str]


class _Task(NamedTuple):
    path: Path | None
    names: Sequence[str]
    read: Callable[[], Array]


def read_radiographs(
    sources: Sequence[Path | Array], recipe: RadiographRecipe, given: Mapping[str, Any]
) -> Iterator[Radiographs]:
    """Files, folders and arrays, a share at a time.

    `given` has `level_air` and ScanSettings' keys. For arrays, darks and flats may be arrays too.
    """
    reader = _Reader(recipe, given)
    tasks = (
        task
        for each in sources
        for task in (reader.tasks(each) if isinstance(each, Path) else reader.array_tasks(each))
    )
    done: list[tuple[Path | None, Sequence[str], Array]] = []
    with ThreadPoolExecutor(core_count()) as pool:
        pixels, has_more = 0, True
        while has_more:
            some = list(islice(tasks, _TASKS_AT_ONCE))
            for task, images in zip(some, pool.map(lambda task: task.read(), some), strict=True):
                done.append((task.path, task.names, images))
                pixels += images.size
            has_more = len(some) == _TASKS_AT_ONCE
            if done and (pixels >= _PIXELS_AT_ONCE or not has_more):
                yield Radiographs(
                    [path for path, names, _ in done for _ in names],
                    [name for _, names, _ in done for name in names],
                    np.concatenate([images for *_, images in done]),
                    list(reader.remarks),
                )
                done, pixels = [], 0


class _Reader:
    def __init__(self, recipe: RadiographRecipe, given: Mapping[str, Any]) -> None:
        self._recipe, self._given = recipe, dict(given)
        self._level_air = bool(self._given.pop("level_air", False))
        self._is_line = recipe.scanner.rows == 1
        self.remarks: dict[str, None] = {}
        self._folder = cache(self._open_folder)

    def tasks(self, path: Path) -> Iterator[_Task]:
        if not path.exists():
            raise InputError(f"there is no file or folder {path}")
        if path.is_dir():
            found, exposure = self._folder(path)
            self._remark_left_out(path, found)
            for file in found.views:
                yield from self._tasks(path, open_file(file), exposure)
        elif path.suffix.lower() in hdf5.SUFFIXES:
            stored = hdf5.open_hdf5(path)
            yield from self._tasks(path, stored.views, self._own(path, stored.darks, stored.flats))
        else:
            exposure = self._folder(path.parent)[1]
            if own_file(path).is_file():
                exposure = self._own(path, exposure.darks, exposure.flats)
            yield from self._tasks(path, open_file(path), exposure)

    def array_tasks(self, array: Array) -> Iterator[_Task]:
        given, references = dict(self._given), {}
        for kind in ("darks", "flats"):
            if isinstance(named := given.pop(kind, None), str | os.PathLike):
                references[kind] = open_frames(matching(os.fspath(named)))
            elif named is not None:
                with reading(kind):
                    references[kind] = Frames.of_array(kind, np.atleast_2d(np.asarray(named)))
        own = parse_part(ScanSettings, plain(given), "the settings")
        way = self._is_line, self._level_air, self._remark
        exposure = Exposure(own, references.get("darks"), references.get("flats"), *way)
        with reading("the array"):
            frames = Frames.of_array("image", array)
        return self._tasks(None, frames, exposure)

    def _remark(self, text: str) -> None:
        self.remarks[text] = None

    def _open_folder(self, folder: Path) -> tuple[Sorted, Exposure]:
        own, stated, _ = read_settings(folder, None, self._given)
        found = sorted_images(folder, False, own, stated)
        for kind, paths in (("darks", found.darks), ("flats", found.flats)):
            if paths and not getattr(own, kind):
                self._remark(f"Took {_listed(paths)} for {kind}.")
        darks, flats = (open_frames(each) if each else None for each in (found.darks, found.flats))
        way = self._is_line, self._level_air, self._remark
        return found, Exposure(merged(stated, own), darks, flats, *way)

    def _own(self, path: Path, darks: Frames | None, flats: Frames | None) -> Exposure:
        own = read_settings(path, None, self._given)[0]
        darks = open_frames(matching(own.darks)) if own.darks else darks
        flats = open_frames(matching(own.flats)) if own.flats else flats
        return Exposure(own, darks, flats, self._is_line, self._level_air, self._remark)

    def _remark_left_out(self, folder: Path, found: Sorted) -> None:
        if not found.views:
            references = ", besides darks and flats" * bool(found.darks or found.flats)
            raise InputError(f"{folder} holds no {FORMATS} images{references}")
        unknown = (p for p in visible_files(folder) if p.suffix.lower() not in _NO_IMAGES)
        used = {path.parent for paths in found for path in paths}
        inner = (p for p in sorted(folder.iterdir()) if p.is_dir() and p not in used)
        left = [
            *found.others,
            *(path for path in unknown if not is_image(path)),
            *(path for path in inner if path.name.lower() != "masks" and image_files(path)),
        ]
        if left:
            self._remark(f"Not inspected, in {folder}: {_listed(left, _NAMES_SHOWN)}.")

    def _tasks(self, path: Path | None, frames: Frames, exposure: Exposure) -> Iterator[_Task]:
        recipe, channels, name = (
            self._recipe,
            self._recipe.channels,
            frames.names[0].partition("[")[0],
        )
        is_log = holds_logs(frames, exposure.settings.values, exposure.knows_open_beam, name)
        if len(frames) % channels or (channels > 1 and not is_log):
            raise InputError(
                f"{name}: the network takes {channels} channels, so give each radiograph as "
                f"{channels} pages of -ln(I/I0): {'; '.join(recipe.channel_names)}"
            )
        binning = self._binning(frames, name)

        def read(first: int) -> Array:
            pages = range(first, first + channels)
            planes = np.stack(
                [exposure.depths(frames.read(n), frames.names[n], is_log, binning) for n in pages]
            )
            return planes.swapaxes(0, 1)[:, :, None] if self._is_line else planes[None]

        for first in range(0, len(frames), channels):
            names = page_names(frames.names[first], frames.shape[0] if self._is_line else 1)
            yield _Task(path, names, partial(read, first))

    def _binning(self, frames: Frames, name: str) -> tuple[int, int]:
        (rows, columns), scanner = frames.shape, self._recipe.scanner
        across = max(columns // scanner.columns, 1)
        down = 1 if self._is_line else across
        if columns // across != scanner.columns or not (
            self._is_line or rows // down == scanner.rows
        ):
            raise InputError(
                f"{name} has {rows} x {columns} pixels, and the recipe's scanner {scanner.rows} x "
                f"{scanner.columns}; give images of that size or a whole multiple, or train with "
                "this detector's rows and columns"
            )
        if across > 1:
            self._remark(f"Binned the images {down} x {across}, to the recipe's size.")
        return down, across


def _listed(paths: Sequence[Path], most: int = 3) -> str:
    more = f" and {len(paths) - most:,} more" * (len(paths) > most)
    return ", ".join(path.name for path in paths[:most]) + more
