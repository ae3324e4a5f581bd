"""Small volumes that scenes put into a body: foreign objects, and contaminants."""

import itertools

import numpy as np

from xrayfeed.generator.models.model import bounding_box
from xrayfeed.generator.radiographs.kernels.records import MESH
from xrayfeed.generator.radiographs.scenes.atlas import VOLUME, Atlas
from xrayfeed.generator.radiographs.scenes.grey import block_sums
from xrayfeed.protocol.layout import Array

_MAX_PIECES = 256

# Probes are boxes, from its centre, that together cover it.
SHAPE = np.dtype(
    [
        ("volume", VOLUME),
        ("voxel_mm", "f8", 3),
        ("mesh", MESH),
        ("volume_mm3", "f8"),
        ("first_probe", "i8"),
        ("probes", "i8"),
        ("probe_half_mm", "f8", 3),
        # Of a foreign object: where it was scanned.
        ("centre_mm", "f8", 3),
        # Of a contaminant: its longest, middle and shortest axes, and its length along the first.
        ("axes", "f8", (3, 3)),
        ("length_mm", "f8"),
    ],
    align=True,
)


class Shapes:
    def __init__(self, atlas: Atlas) -> None:
        self._atlas = atlas
        self._records: list[Array] = []
        self._probes_mm = [np.empty((0, 3))]

    def __len__(self) -> int:
        return len(self._records)

    def add(
        self, labels: Array, label_bits: int, voxel_mm: Array, probe_sides: Array, is_slice: bool
    ) -> Array:
        """Return the SHAPE, for the caller to complete. `probe_sides` is (x, y, z) voxels."""
        half_mm = np.array(labels.shape[::-1]) / 2 * voxel_mm
        coarse = np.ceil(labels.shape[::-1] / probe_sides).astype(int)
        covered = np.zeros(coarse, bool)
        covered[tuple((np.argwhere(labels)[:, ::-1] // probe_sides).astype(int).T)] = True
        # In random order, a few of them rule out most places.
        cells = np.random.RandomState(0).permutation(np.argwhere(covered))
        shape = np.zeros((), SHAPE)
        shape["volume"] = self._atlas.add(labels, label_bits, voxel_mm, -half_mm, is_slice)
        shape["voxel_mm"], shape["volume_mm3"] = (
            voxel_mm,
            np.count_nonzero(labels) * voxel_mm.prod(),
        )
        shape["first_probe"], shape["probes"] = sum(map(len, self._probes_mm)), len(cells)
        shape["probe_half_mm"] = probe_sides / 2 * voxel_mm
        self._probes_mm.append((cells + 0.5) * probe_sides * voxel_mm - half_mm)
        self._records.append(shape)
        return shape

    def arrays(self) -> tuple[Array, Array]:
        """All SHAPEs, and all probes."""
        return np.array(self._records, SHAPE), np.concatenate(self._probes_mm)


def pieces(found: Array, min_voxels: int) -> list[tuple[Array, Array]]:
    """A mask's connected pieces from the largest down, each with its low corner as (x, y, z)."""
    from scipy import ndimage  # slow to import, and region removal does without

    around = bounding_box(found)
    numbered, _ = ndimage.label(found[around], np.ones((3, 3, 3)))
    sizes = np.bincount(numbered[found[around]])
    largest, boxes = np.argsort(-sizes, kind="stable")[:_MAX_PIECES], ndimage.find_objects(numbered)
    return [
        (numbered[boxes[number - 1]] == number, low_corner(around) + low_corner(boxes[number - 1]))
        for number in largest[sizes[largest] >= min_voxels]
    ]


def low_corner(box: tuple[slice, ...]) -> Array:
    return np.array([side.start for side in box[::-1]])


def spread_points(mask: Array, count: int) -> Array:
    """The (x, y, z) centres of `count` voxels, evenly spread over those that are set."""
    per_plane = np.array([np.count_nonzero(plane) for plane in mask])
    ends = np.cumsum(per_plane)
    # One from each equal share, at a random place: a fixed place would alias with the rows.
    shares = np.arange(count) + np.random.RandomState(0).random_sample(count)
    ranks = (shares * ends[-1] / count).astype(np.int64)
    z = np.searchsorted(ends, ranks, side="right")
    points = np.empty((count, 3))
    for k in np.unique(z):
        places = np.flatnonzero(mask[k] != 0)[ranks[z == k] - ends[k] + per_plane[k]]
        y, x = np.divmod(places, mask.shape[2])
        points[z == k] = np.column_stack([x, y, np.full(len(x), k)])
    return points + 0.5


def covering_blocks(mask: Array, voxel_mm: Array, count: int) -> tuple[Array, Array]:
    """The middles of that many small blocks that hold all of a mask, and their sides; in voxels."""
    sides = np.ones(3, int)
    while np.count_nonzero(mask) > 16 * count:
        doubled = 1 + (sides * voxel_mm < 1.5 * (sides * voxel_mm).min())
        mask, sides = block_sums(mask, doubled, bool), sides * doubled
    for factor in itertools.count(1):
        if len(found := np.argwhere(block_sums(mask, np.full(3, factor), bool))) <= count:
            break
    return np.resize((found[:, ::-1] + 0.5) * sides * factor, (count, 3)), sides * factor
