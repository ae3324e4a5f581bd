"""Tells an object from what holds it, and finds the air that it encloses."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage, spatial
from skimage.measure import block_reduce

from xrayfeed.protocol.layout import Array

_COARSE_SIDE = 100
# A part is thin if it has less than this share of the object's thickness.
_THIN_SHARE = 0.3
# With less of the material than this in its thick part, an object is thin all over.
_LEAST_BODY_SHARE = 0.3
_CORNER = 3**0.5
_SKIN_SHARE = 0.008
# A wall may be much thinner than a block of the coarse grid.
_ANY = 0.2


def find_holder(labels: Array, scanned: Array, all_thin: bool) -> Array | None:
    """A mask around what is thin, or apart, and leads out of the volume.

    With `all_thin`, thin parts count wherever they lead, as in the paper's opening.
    """
    height, *sides = (min(-(-max(labels.shape) // _COARSE_SIDE), side) for side in labels.shape)
    slabs = ((labels[z : z + height] > 0).mean(axis=0) for z in range(0, len(labels), height))
    solid = np.array([block_reduce(slab, tuple(sides)) for slab in slabs]) > _ANY
    # A volume that is cropped to its object has no room for a holder.
    if len(solid) < 4 or all(solid.take(end, axis).any() for axis in (1, 2) for end in (0, -1)):
        return None
    edge = np.ones_like(solid)
    edge[1:-1] = ~ndimage.binary_erosion(block_reduce(scanned, tuple(sides), np.all))
    holder = _holder(solid, edge, all_thin)
    blocks = (np.arange(n) // side for n, side in zip(labels.shape, (height, *sides), strict=True))
    return holder[np.ix_(*blocks)] if (holder & solid).any() else None


def _holder(solid: Array, edge: Array, all_thin: bool) -> Array:
    """What an opening with a ball leaves over. Slices are filled first, so a tube is thick."""
    depth = ndimage.distance_transform_edt([ndimage.binary_fill_holes(plane) for plane in solid])
    radius = _THIN_SHARE * depth.max()
    cores, _ = ndimage.label(depth > radius)
    largest = cores == np.bincount(cores[cores > 0], minlength=1).argmax()
    kept = largest | (cores > 0) & ~_reaching(cores, edge)
    body = ndimage.distance_transform_edt(~kept) <= radius + 2
    parts, _ = ndimage.label(solid & ~body, np.ones((3, 3, 3)))
    # Where the volume's end cuts the object itself, it cuts the object's own thin parts too.
    way_out = edge.copy()
    for end, inner in ((0, 1), (-1, -2)):
        way_out[end] = edge[inner] | ~(solid & body)[end].any()
    holder = ~body if all_thin else _reaching(parts, way_out)
    # A ball leaves out a box's corners too. They lie within this reach, and are thicker than the
    # holder is further out.
    reach = ndimage.distance_transform_edt(~kept) <= _CORNER * (radius + 1) + 1
    inner = ndimage.distance_transform_edt(solid | (depth > 0) & body)
    half_thickness = min(inner[holder & (edge | ~reach)].max(initial=0), radius)
    thicker = ndimage.distance_transform_edt(~((inner > half_thickness) & reach))
    body |= reach & (thicker <= _CORNER * (half_thickness + 1))
    holder &= ~body
    if np.count_nonzero(solid & ~holder) < _LEAST_BODY_SHARE * np.count_nonzero(solid):
        return np.zeros_like(solid)
    return np.asarray(ndimage.binary_dilation(holder) & ~body)


def _reaching(numbered: Array, edge: Array) -> Array:
    return np.isin(numbered, np.unique(numbered[edge & (numbered > 0)]))


def within_hull(solid: Array, cut_at: tuple[bool, bool]) -> Array:
    """What lies inside each slice's convex hull, and not just under its surface."""
    hull = np.array([_convex(plane) for plane in solid])
    depth = max(round(_SKIN_SHARE * min(solid.shape[1:])), 1)
    inner: Array = ndimage.minimum_filter(
        hull, 1 + 2 * depth, mode=("nearest", "constant", "constant")
    )
    inner[:depth] &= cut_at[0]
    inner[-depth:] &= cut_at[1]
    return inner


def _convex(plane: Array) -> Array:
    """From each row's two ends; scikit-image's tests every pixel, which is slow."""
    picture, rows = Image.new("1", plane.shape[::-1]), np.flatnonzero(plane.any(axis=1))
    if len(rows) > 1:
        ends = plane[rows].argmax(axis=1), plane.shape[1] - 1 - plane[rows, ::-1].argmax(axis=1)
        points = np.column_stack([np.concatenate(ends), np.tile(rows, 2)])
        corners = points[spatial.ConvexHull(points, qhull_options="QJ").vertices]
        ImageDraw.Draw(picture).polygon(corners.ravel().tolist(), fill=1)
    return np.asarray(picture)


def enclosed(empty: Array, cut_at: tuple[bool, bool]) -> Array:
    """What is empty and has no path to the outside.

    `cut_at` says whether the first and last slice are the volume's, where the object may go on.
    """
    around = np.pad(empty, 1, constant_values=True)
    for end, is_cut in zip((0, -1), cut_at, strict=True):
        around[end] = not is_cut
    numbered, _ = ndimage.label(around)
    return np.asarray((numbered != numbered[1, 0, 0])[1:-1, 1:-1, 1:-1] & empty)
