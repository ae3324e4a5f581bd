"""What each step of the pipeline is given. An array that is not needed has a length of 0."""

from typing import NamedTuple

from xrayfeed.generator.radiographs.kernels.records import Drawn
from xrayfeed.protocol.layout import Array


class Constants(NamedTuple):
    voxels: Array
    # By model, node and material.
    mu_per_mm: Array
    vertices: Array
    triangles: Array
    fields: Array


class Shadowing(NamedTuple):
    voxels: Array
    scenes: Array
    inserts: Array
    patches: Array
    tallies: Array
    # How many threads share one shadow.
    lanes: int


class Projecting(NamedTuple):
    vertices: Array
    scenes: Array
    products: Array
    parts: Array
    placed: Array
    samples: Array


class Cutting(NamedTuple):
    scenes: Array
    products: Array
    parts: Array
    inserts: Array
    samples: Array
    # The band's first row.
    top: int


class Drawing(NamedTuple):
    triangles: Array
    scenes: Array
    products: Array
    parts: Array
    inserts: Array
    placed: Array
    samples: Array
    tallies: Array
    top: int


class Sampling(NamedTuple):
    voxels: Array
    fields: Array
    scenes: Array
    products: Array
    parts: Array
    sums: Array
    tallies: Array


class Shading(NamedTuple):
    mu_per_mm: Array
    fields: Array
    scenes: Array
    inserts: Array
    beams: Array
    samples: Array
    field_sums: Array
    patches: Array
    depths: Array
    # Photons for each count.
    per_counts: Array
    transmissions: Array
    top: int


class Arriving(NamedTuple):
    scenes: Array
    beams: Array
    taps: Array
    across: Array
    haze: Array
    means: Array


class Spreading(NamedTuple):
    scenes: Array
    taps: Array
    source: Array
    target: Array
    which: int


class Binning(NamedTuple):
    scenes: Array
    transmissions: Array
    binned: Array


class Planes(NamedTuple):
    """All that a pixel's mean reading follows from."""

    scenes: Array
    beams: Array
    taps: Array
    depths: Array
    per_counts: Array
    # With realism: the mean reading over the flat field's, with a minus for a dead pixel.
    means: Array


class Surveying(NamedTuple):
    planes: Planes
    inserts: Array
    patches: Array
    surveys: Array


class Exposing(NamedTuple):
    planes: Planes
    # The readings also go here, if the noise is to be blurred.
    ratios: Array
    tallies: Array


class Lists(NamedTuple):
    """The labels that have values for each defect."""

    boxes: Array
    visibility: Array
    size_mm: Array
    kinds: Array
    pose: Array


class Scalars(NamedTuple):
    label: Array
    defect_fraction: Array
    cut_off: Array
    starved_fraction: Array
    clipped_fraction: Array


class Finishing(NamedTuple):
    scenes: Array
    inserts: Array
    drawn_pose: Array
    tallies: Array
    surveys: Array
    lists: Lists
    scalars: Scalars
    readings: int


class Painting(NamedTuple):
    scenes: Array
    inserts: Array
    patches: Array
    mask: Array
    thickness_mm: Array
    instances: Array


class Scenes(NamedTuple):
    """Scenes on the host, and the device's copy, to whose inserts the kernels write."""

    host: Drawn
    there: Drawn
    # Zeros: (tuple, TALLIES, TALLY_LANES).
    tallies: Array

    def some(self, rows: slice) -> "Scenes":
        host, there = (Drawn(*(array[rows] for array in each)) for each in (self.host, self.there))
        return Scenes(host, there, self.tallies[rows])
