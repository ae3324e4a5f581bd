"""What the scene sampler hands to the kernels.

Frames: the *body* frame is the model's, in mm from the centre of its grid, before the warp.
Vectors are (x, y, z), which are axes 2, 1 and 0 of a label volume. A place in the image is in
pixels from its corner, x along a row and y down a column.
"""

from typing import NamedTuple

import numpy as np

from xrayfeed.generator.models.model import MAX_MATERIALS
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.defects import MAX_CELLS, MAX_CLASSES, MAX_KINDS

# Kernels hold one value per wave in a 3-vector.
WAVES = 3
NO_LABEL = 255
# The byte that stands for a texture's level 0.
EVEN = 128
# After a model's own labels come one for each kind of contaminant, and one for the packaging.
MAX_ADDITIONS = MAX_KINDS + 1
TILES = 64
NO_INSERT = -1

# Each filter has taps across the image, and then taps down it.
BLUR, SCATTER, NOISE_BLUR = 0, 2, 4
FILTERS = 6
MAX_REACH = 48

# With p = (x, y, 1) from `origin_pixels`, the ray to that place is start p + t step p.
_RAYS = [("start", "f4", (3, 3)), ("step", "f4", (3, 3)), ("origin_pixels", "f4", 2)]
# The first and the end of the pixels in which something can show.
_WINDOW = [("rows", "i4", 2), ("columns", "i4", 2)]

SCENE = np.dtype(
    [
        ("source_detector_mm", "f4"),
        # From the foot of the source on the detector. Over a belt, rows add nothing to that.
        ("corner_mm", "f4", 2),
        ("per_pixel_mm", "f4", 2),
        ("rays_per_side", "u4"),
        ("is_slice", "u4"),
        # A label's attenuation is its mu_scale times its entry in the model's table of energies.
        ("model", "u4"),
        ("materials", "u4"),
        ("additions", "u4"),
        ("mu_scale", "f4", 1 + MAX_MATERIALS + MAX_ADDITIONS),
        ("product_count", "u4"),
        ("part_count", "u4"),
        ("insert_count", "i4"),
        ("cells", "i8"),
        # Bit n says that insert n reaches into that strip of tiles. The last stands for all others.
        ("row_bits", "u8", TILES),
        ("column_bits", "u8", TILES),
        ("tile_shift", "u4"),
        # A class is the number of edges that the counts of objects and of contaminants, and the
        # region's fraction, exceed.
        ("class_edges", "f4", (3, MAX_CLASSES)),
        ("classes", "i4", 3),
        ("tally_scale", "f4"),
        ("measures_visibility", "u4"),
        ("min_visibility", "f4"),
        ("reach", "i4", FILTERS),
        ("scatter_fraction", "f4"),
        # Scatter is smooth, and so is worked out on bins of this many columns and rows.
        ("scatter_bin", "i4", 2),
        ("dose_drift", "f4"),
        ("gain_error", "f4"),
        ("dead_pixel_share", "f4"),
        ("gain_key", "u8"),
        ("layers", "u4"),
    ],
    align=True,
)

# One deformed copy of the model. Its rays are in the body frame.
PRODUCT = np.dtype(
    [
        *_RAYS,
        # They pass the source at t = -source_t, and the detector at 1 - source_t.
        ("source_t", "f4"),
        # 1 if rays spread in one direction only, as over a belt or in a slice; otherwise 0.
        ("fan", "f4"),
        # The warp reads the model at p + sum(wave_mm[k] sin(2 pi (wave_per_mm[k] . p + phase[k]))).
        ("wave_mm", "f4", (WAVES, 3)),
        ("wave_per_mm", "f4", (WAVES, 3)),
        ("wave_phase", "f4", WAVES),
        ("warp_stretch", "f4"),
        ("label_bits", "u4"),
        ("voxel_mm", "f4", 3),
        # A level of the texture is this much more of that label.
        ("texture_label", "u4"),
        ("texture_share", "f4"),
        # Voronoi seeds, in mm from the corner of the body's volume. The kept ones come first.
        ("region_host_label", "u4"),
        ("kept_cells", "i4"),
        ("cells", "i4"),
        ("seeds_mm", "f4", (MAX_CELLS, 3)),
    ],
    align=True,
)

# A volume in the atlas, and how a product's warped body frame maps to its voxels: its body, or
# one of its foreign objects.
PART = np.dtype(
    [
        *_WINDOW,
        ("product", "u4"),
        ("insert", "i4"),
        ("to_voxels", "f4", (3, 3)),
        ("origin_voxels", "f4", 3),
        ("wave_voxels", "f4", (3, WAVES)),
        ("wave_bend", "f4", WAVES),
        ("warp_reach_voxels", "f4", 3),
        ("size", "f4", 3),
        ("address", "u4", 3),
        # From a voxel to its level of texture, or 0.
        ("texture_offset", "u4"),
        # An object is a defect as a whole; of the body's defect, only the kept cells are.
        ("defect_label", "u4"),
        ("is_whole", "u4"),
        # Of an object, before its product is deformed.
        ("volume_mm3", "f4"),
    ],
    align=True,
)

# An insert's role. The first two are traced as parts; the others cast shadows of their own.
REGION, OBJECT, CONTAMINANT, PACKAGE = range(4)

# A defect or a package: `label` in place of `host_label`. It has a cell for each pixel of its
# window, in the tuple's patches. Rays are in its voxels or, for a package, in mm from its corner.
INSERT = np.dtype(
    [
        *_WINDOW,
        *_RAYS,
        ("first_cell", "i4"),
        ("role", "i4"),
        ("label", "u4"),
        ("host_label", "u4"),
        ("kind", "i4"),
        ("size_mm", "f4"),
        # Of its middle, in the order of DEFECT_POSE.
        ("place", "f4", 3),
        # Left, right, top and bottom of its shadow, from `origin_pixels`.
        ("bounds_pixels", "f4", 4),
        ("rays_per_pixel", "f4"),
        # Times its path in t, this is its volume as the marcher counts it.
        ("volume_per_t", "f4"),
        ("size", "f4", 3),
        ("address", "u4", 3),
        ("hollow_corner", "f4", 3),
        ("hollow_size", "f4", 3),
        ("is_round", "u4"),
        # Kernels write these: whether a ray met it, and its row among the labels or NO_INSERT.
        ("is_met", "u4"),
        ("rank", "i4"),
    ],
    align=True,
)


class Drawn(NamedTuple):
    """One row for each tuple."""

    scenes: Array
    products: Array
    parts: Array
    inserts: Array
    beams: Array
    taps: Array
    # The label, but for its defects; no columns if it is not wanted.
    pose: Array


# Sums over a tuple's pixels. They are integers, so the order of adding cannot matter.
BODY_VOLUME, REGION_VOLUME, OBJECT_VOLUME, CUT_OFF, STARVED, CLIPPED = range(6)
TRACED_TALLIES, TALLIES = STARVED, 6
# One body adds at most this to a pixel's volume, so that a CUDA block's sum fits in 32 bits.
PIXEL_TALLY_MAX = 2**23
