"""What the scene sampler hands to the kernels.

Frames: the *body* frame is the model's, in mm from the centre of its grid, before the warp.
Vectors are (x, y, z), which are axes 2, 1 and 0 of a label volume. A place in the image is in
pixels from its corner, x along a row and y down a column. A *depth* is in mm along the central ray,
from the axis or the belt. A *sheet* holds an integer for each ray of a window, in one band of rows.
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
# A grey field is looked at only in and beside blocks of this many cells that hold a level.
NEAR_CELLS = 6
TILES = 64
# Vertices are placed to this fraction of the distance between two rays.
SUB_RAY_BITS = 11
SUB_RAYS = 2**SUB_RAY_BITS
NO_INSERT = -1

# Each filter has taps across the image, and then taps down it.
BLUR, SCATTER, NOISE_BLUR = 0, 2, 4
FILTERS = 6
MAX_REACH = 48

# With p = (x, y, 1) from `origin_pixels`, the ray to that place is start p + t step p.
_RAYS = [("start", "f4", (3, 3)), ("step", "f4", (3, 3)), ("origin_pixels", "f4", 2)]
# The first and the end of the pixels in which something can show.
_WINDOW = [("rows", "i4", 2), ("columns", "i4", 2)]

_BYTES = np.dtype([("address", "u4", 3), ("last", "f4", 3)], align=True)
# A field's cell is a part's voxel times `per_voxel`, less `origin`.
_GRID = np.dtype(
    [
        ("levels", _BYTES),
        ("near", _BYTES),
        ("per_voxel", "f4", 3),
        ("origin", "f4", 3),
        ("near_per_cell", "f4", 3),
    ],
    align=True,
)
# Each level is `share` of `label`, in place of `host_label`. It has a grid for each axis.
FIELD = np.dtype(
    [
        ("grids", _GRID, 3),
        ("label", "u4"),
        ("host_label", "u4"),
        ("share", "f4"),
        ("is_body", "u4"),
    ],
    align=True,
)
# Of the triangles, first those between its labels, and then those around its defect.
MESH = np.dtype(
    [
        ("first_vertex", "i4"),
        ("vertices", "i4"),
        ("first_triangles", "i4", 2),
        ("triangles", "i4", 2),
    ],
    align=True,
)

SCENE = np.dtype(
    [
        ("size", "i4", 2),
        # Around all parts, with a sheet for each label or, with one energy, one for all.
        *_WINDOW,
        ("sheets", "i4"),
        ("sheets_per_label", "i4"),
        ("sheet_samples", "i4"),
        ("band_rows", "i4"),
        ("summed_samples", "i4"),
        ("samples", "i4"),
        ("vertices", "i4"),
        ("triangles", "i4"),
        # A sheet counts depths in quanta; those of labels, times `mu_scale` and `path_scale`.
        ("quanta_per_mm", "f4"),
        ("path_scale", "f4"),
        ("per_source_mm", "f4"),
        ("widening", "f4", 2),
        # The first and the end of the columns and the rows of rays that are not at the edge.
        ("inner_rays", "i4", 4),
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
        ("per_detector_mm", "f4"),
        # From the body frame to pixels at a depth of 0 from `origin_pixels`, depth, and pixels.
        ("to_view", "f4", (3, 3)),
        ("view_offset", "f4", 3),
        # 1 if rays spread in one direction only, as over a belt or in a slice; otherwise 0.
        ("fan", "f4"),
        # The warp reads the model at p + sum(wave_mm[k] sin(2 pi (wave_per_mm[k] . p + phase[k]))).
        ("wave_mm", "f4", (WAVES, 3)),
        ("wave_per_mm", "f4", (WAVES, 3)),
        ("wave_phase", "f4", WAVES),
        ("warp_stretch", "f4"),
        ("unwarp_rounds", "i4"),
        ("voxel_mm", "f4", 3),
        # Voronoi seeds, in mm from the corner of the body's volume. The kept ones come first.
        ("kept_cells", "i4"),
        ("cells", "i4"),
        ("seeds_mm", "f4", (MAX_CELLS, 3)),
        # The first and the end of the columns, and of the rows, in which a kept cell can show.
        ("cell_windows", "i2", (MAX_CELLS, 4)),
        # To cut cells, a bent ray is taken for the straight one through its points at these depths.
        ("chord_depths_mm", "f4", 2),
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
        ("from_voxels", "f4", (3, 3)),
        ("mesh", MESH),
        # Where its vertices, and its two kinds of triangle, lie among those of the scene.
        ("first_vertex", "i4"),
        ("triangle_places", "i4", 3),
        ("depths_mm", "f4", 2),
        # How a body's grey fields are sampled.
        ("grid", "u4"),
        ("step_mm", "f4"),
        ("steps", "i4"),
        ("pieces", "i4"),
        # An object is a defect as a whole; of the body's defect, only the kept cells are.
        ("defect_label", "u4"),
        ("is_whole", "u4"),
        # Of an object, before its product is deformed.
        ("volume_mm3", "f4"),
    ],
    align=True,
)

# An insert's role. The first two are drawn into sheets; the others cast shadows of their own.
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
        # The beam's cross-section at its depth, against that at a depth of 0.
        ("widening", "f4"),
        # Of an object or a region: its sheet, and the two for each kept cell.
        ("first_sample", "i4"),
        ("sheet_samples", "i4"),
        ("cell_samples", "i4"),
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
BODY_VOLUME, REGION_VOLUME, OBJECT_VOLUME, CUT_OFF, STARVED, CLIPPED, TALLIES = range(7)
# Each is kept in this many parts, so that a GPU's threads seldom add to the same.
TALLY_LANES = 8
