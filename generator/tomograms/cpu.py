"""Runs the tomogram kernels on CPU threads, each of which takes whole tuples."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import scipy.fft

from xrayfeed.generator.compute import interruption
from xrayfeed.generator.compute.column_shares import ColumnShare
from xrayfeed.generator.compute.jit import entry, packed_entry, u64, with_step
from xrayfeed.generator.compute.rendering import Wait, nothing_to_wait_for
from xrayfeed.generator.compute.threads import share_out
from xrayfeed.generator.tomograms.backprojection import (
    add_group,
    load_lanes,
    locate,
    pack_group,
    point_of,
    store_lanes,
)
from xrayfeed.generator.tomograms.labels import finish_row
from xrayfeed.generator.tomograms.pipeline import Pipeline, view_directions
from xrayfeed.generator.tomograms.projection import read_row, transmit_tile
from xrayfeed.generator.tomograms.records import Crossed, Drawn, Outlines, Outputs, Seen
from xrayfeed.generator.tomograms.steps import STEPS, Step
from xrayfeed.protocol.layout import Array, Batch, rows_of
from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe

# This many groups' columns under a band of this many rows stay in the first cache.
_GROUPS_AT_ONCE, _BAND_ROWS = 64, 8
# Each copy of the loop has its own.
step: Step


@entry
def _transmit_views(
    mu_per_mm: Array,
    drawn: Crossed,
    seen: Seen,
    counted: tuple[int, ...],
    work: Array,
    signals: Array,
) -> None:
    for view in range(signals.shape[3]):
        transmit_tile(
            ColumnShare(0, 1), mu_per_mm, drawn, seen, len(counted), work, signals, (0, view, 0)
        )


@entry
def _read_rows(slices: Array, beams: Array, signals: Array, rows: Array, tallies: Array) -> None:
    for channel in range(rows.shape[1]):
        for view in range(rows.shape[2]):
            counts = read_row(ColumnShare(0, 1), slices, beams, signals, rows, (0, channel, view))
            tallies[0, 0] += counts[0]
            tallies[0, 1] += counts[1]


@entry
def _pack_groups(filtered: Array, packed: Array) -> None:
    for pair in range(packed.shape[1]):
        for group in range(packed.shape[2]):
            pack_group(ColumnShare(0, 1), filtered, packed, (0, pair, group), True)


@packed_entry
def _gather_groups(scene: Any, groups: Array, directions: Array, hits: Any, sums: Array) -> None:
    lefts, left_weights, right_weights = hits
    pixels = len(sums)
    for top in range(0, pixels, _BAND_ROWS):
        for column in range(pixels):
            for row in range(top, min(top + _BAND_ROWS, pixels)):
                point = point_of(scene, pixels, row, column)
                if not point.seen:
                    continue
                # Two loops, since the first is vectorised over groups and the second over lanes.
                for each in range(len(groups)):
                    g = u64(each)
                    lefts[g], left_weights[g], right_weights[g] = locate(point, directions, g)
                total = load_lanes(sums[u64(row), u64(column)])
                for each in range(len(groups)):
                    g = u64(each)
                    hit = lefts[g], left_weights[g], right_weights[g]
                    total = add_group(total, groups[g], hit, True)
                store_lanes(sums[u64(row), u64(column)], total)


@entry
def _finish_rows(
    drawn: Outlines, sums: Array, tallies: Array, outputs: Outputs, views: int
) -> None:
    for row in range(sums.shape[2]):
        finish_row(ColumnShare(0, 1), drawn, sums, tallies, outputs, views, 0, row)


def _rows(given: tuple[Array, ...], grid: tuple[int, ...]) -> None:
    for channel in range(grid[1]):
        for view in range(grid[2]):
            step(ColumnShare(0, 1), given, 0, channel, view)  # noqa: F821


_LOOPS = {each: entry(with_step(_rows, each)) for each in STEPS}


class CpuTomograms(Pipeline):
    fft, lanes_last = scipy.fft, True
    _read, _pack = staticmethod(_read_rows), staticmethod(_pack_groups)
    _finish = staticmethod(_finish_rows)

    def __init__(self, recipe: TomogramRecipe, mu_per_mm: Array, threads: int) -> None:
        self._recipe, self._threads = recipe, threads
        self._constants = mu_per_mm, *view_directions(recipe.scanner.views)

    def begin(self, drawn: Sequence[Array], batch: Batch) -> Wait:
        outputs = {
            "fractions": batch["image"][:0],
            "clean": batch["image"][:0],
            "pose": np.empty((0, 0), np.float32),
        } | batch

        def run(item: int) -> None:
            some = slice(item, item + 1)
            one = Drawn(*(array[some] for array in drawn))
            columns = int(one.slices["width"][0])
            self.render_some(self.inputs(one, columns), rows_of(outputs, some), columns)

        with ThreadPoolExecutor(self._threads) as pool:
            share_out(run, range(len(drawn[0])), pool, self._threads)
        return nothing_to_wait_for

    def _scratch(self, name: str, shape: tuple[int, ...]) -> Array:
        return self._rows(shape)

    def _rows(self, shape: tuple[int, ...]) -> Array:
        return np.empty(shape, np.float32)

    def _each(self, step: Step, grid: tuple[int, ...], given: tuple[Array, ...]) -> None:
        _LOOPS[step](given, grid)

    def _transmit(self, drawn: Crossed, seen: Seen, signals: Array) -> None:
        # A tuple's length is known to the compiler, which so unrolls the loops over materials.
        counted = (0,) * self._constants[0].shape[-1]
        work = np.empty((len(counted) + 2, signals.shape[-1]), np.float32)
        _transmit_views(self._constants[0], drawn, seen, counted, work, signals)

    def _gather(self, slices: Array, packed: Array, directions: Array, sums: Array) -> None:
        hits = tuple(np.empty(_GROUPS_AT_ONCE, dtype) for dtype in ("u4", "f4", "f4"))
        sums.fill(0)
        for groups, target in zip(packed[0], sums[0], strict=True):
            for first in range(0, len(groups), _GROUPS_AT_ONCE):
                interruption.check()
                some = slice(first, first + _GROUPS_AT_ONCE)
                _gather_groups(slices[0], groups[some], directions[:, some].copy(), hits, target)
