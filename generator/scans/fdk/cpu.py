"""Runs FDK on CPU threads, each of which takes bands of the volume's y rows."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import scipy.fft

from xrayfeed.generator.compute.jit import core_count, entry, u32, u64
from xrayfeed.generator.scans.fdk.pipeline import Arrays, Fdk, Linearise
from xrayfeed.generator.scans.fdk.voxels import blended, point_of, row_of, rows_of
from xrayfeed.generator.scans.geometry.orbit import Geometry
from xrayfeed.generator.tomograms.backprojection import between, sight, split
from xrayfeed.protocol.layout import Array

# A tile's sums, and the few columns of a view that it sees, stay in the second cache.
_TILE_ROWS, _TILE_COLUMNS = 4, 16
_MOST_VIEWS, _VIEWS_PER_CHUNK_OF_MEMORY = 48, 40


@entry
def _add_band(
    grids: Array, views: Array, directions: Array, top: int, work: Any, volume: Array
) -> None:
    grid, (line, uppers, shares, sums) = grids[0], work
    slices, side, last_row = len(volume), volume.shape[1], grids[0]["last_row"]
    height = min(_TILE_ROWS, side - top)
    for left in range(0, side, _TILE_COLUMNS):
        width = min(_TILE_COLUMNS, side - left)
        sums[:] = 0
        for number in range(len(views)):
            view = views[number]
            for y in range(height):
                for x in range(width):
                    point = point_of(grid, top + y, left + x)
                    if not point.seen:
                        continue
                    column, nearness = sight(point, directions, number)
                    hit, rows = split(column, nearness), rows_of(grid, column, nearness)
                    # Apart, the first two loops are vectorised, and the third only looks up.
                    for row in range(len(line)):
                        line[u64(row)] = between(view, hit, row, True)
                    for z in range(slices):
                        uppers[u64(z)], shares[u64(z)] = row_of(last_row, rows, z)
                    total = sums[u64(y), u64(x)]
                    for z in range(slices):
                        upper = u64(u32(uppers[u64(z)]))
                        total[u64(z)] += blended(line[upper], line[upper + u64(1)], shares[u64(z)])
        for z in range(slices):
            for y in range(height):
                for x in range(width):
                    volume[u64(z), u64(top + y), u64(left + x)] += sums[u64(y), u64(x), u64(z)]


class CpuFdk(Fdk):
    on = Arrays(np, scipy.fft)

    def __init__(self, geometry: Geometry) -> None:
        super().__init__(geometry)
        # Filtering takes several times a view's memory.
        worth = (len(geometry.angles_deg) + geometry.columns) // _VIEWS_PER_CHUNK_OF_MEMORY
        self.views_at_once = min(
            max(worth, 2**19 // geometry.rows // geometry.columns, 1), _MOST_VIEWS
        )

    def reconstruct(self, images: Array, linearise: Linearise | None = None) -> Array:
        with scipy.fft.set_workers(core_count()):
            return super().reconstruct(images, linearise)

    def _add(self, grids: Array, filtered: Array, directions: Array, target: Array) -> None:
        views, slices = np.ascontiguousarray(filtered.transpose(1, 2, 0)), len(target)

        def add(top: int) -> None:
            places = np.empty(slices, np.int32), np.empty(slices, np.float32)
            sums = np.empty((_TILE_ROWS, _TILE_COLUMNS, slices), np.float32)
            work = np.empty(views.shape[2], np.float32), *places, sums
            _add_band(grids, views, directions, top, work, target)

        with ThreadPoolExecutor(core_count()) as pool:
            list(pool.map(add, range(0, target.shape[1], _TILE_ROWS)))

    def _close(self, target: Array, slab: Array) -> None:
        """The sums are in place already."""
