"""What the phantom sampler hands to the kernels.

A phantom is constant within each of its polygons, so it is given by its edges alone: each has a
jump, the fractions on its left less those on its right. Coordinates are (x, y) from the axis.
"""

from typing import NamedTuple

import numpy as np

from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.physics import MAX_SPECTRA

SLICE = np.dtype(
    [
        ("vertices", "u4"),
        ("edges", "u4"),
        ("source_object_mm", "f4"),
        ("source_detector_mm", "f4"),
        ("pixel_mm", "f4"),
        # Only the `width` columns from `first_column` see the field; the others are not simulated.
        ("first_column", "u4"),
        ("width", "u4"),
        # A column's width at the axis, and the radius that every view sees.
        ("column_mm", "f4"),
        ("seen_mm", "f4"),
        ("smoothing_columns", "f4"),
        ("scatter_fraction", "f4"),
        ("scatter_columns", "f4"),
        # As the recipe's `pose_names` say.
        ("pose", "f4", 2 + MAX_SPECTRA),
    ],
    align=True,
)


class Drawn(NamedTuple):
    """A row for each tuple."""

    slices: Array  # SLICE
    beams: Array  # (channel) BEAM
    vertices_mm: Array  # (scan, vertex, 2); with no shift, one scan stands for all
    ends: Array  # (edge, 2) vertices
    jumps: Array  # (edge, material)


class Crossed(NamedTuple):
    """What rays need of the drawn arrays."""

    slices: Array
    beams: Array
    ends: Array
    jumps: Array


class Seen(NamedTuple):
    """By item, scan, view and vertex. `transmit_tile` explains them."""

    columns: Array
    depths: Array


class Outlines(NamedTuple):
    """What labels need of the drawn arrays."""

    slices: Array
    vertices_mm: Array
    ends: Array
    jumps: Array


class Outputs(NamedTuple):
    """One that is not wanted has a length of 0."""

    image: Array
    fractions: Array
    pose: Array
    pixel_mm: Array
    starved_fraction: Array
    clipped_fraction: Array
