"""A look inside the tomogram pipeline, and a phantom's value by counting crossings."""

import numpy as np

from xrayfeed.generator.source import TupleSource

SMALL_TOMOGRAMS = {
    "scanner.views": 100,
    "scanner.columns": 125,
    "scanner.pixel_mm": 1.6,
    "reconstruction.pixels": 32,
    "training.validation_tuples": 64,
}


def sinogram(recipe, index=0):
    """What was drawn, and its -ln(I / I0) as (channel, view, simulated column)."""
    source = TupleSource(recipe, "cpu")
    drawn = source.sampler.sample(0, index, 1)
    scene = drawn.slices[0]
    width = int(scene["width"])
    rows = source.renderer.sinograms(source.renderer.inputs(drawn, width), width)
    tangents = (np.arange(width) - (width - 1) / 2) * scene["column_mm"] / scene["source_object_mm"]
    return drawn, rows[0, ..., :width] * np.hypot(1, tangents)


def raster(drawn, pixels, field_mm):
    """(material, y, x) at the pixels' centres: the jumps of the edges to the right of each."""
    axis = (np.arange(pixels) + 0.5 - pixels / 2) * field_mm / pixels
    values = np.zeros((drawn.jumps.shape[2], pixels, pixels))
    edges = drawn.slices[0]["edges"]
    for ends, jump in zip(drawn.ends[0, :edges], drawn.jumps[0], strict=False):
        (x0, y0), (x1, y1) = drawn.vertices_mm[0, 0, ends].astype(float)
        rows = np.flatnonzero((y0 <= axis) != (y1 <= axis))
        left = axis < (x0 + (axis[rows, None] - y0) * (x1 - x0) / (y1 - y0 or 1))
        values[:, rows] += np.sign(y1 - y0) * jump[:, None, None] * left
    return values
