"""The small steps between projection and back-projection. Threads share one row of each."""

from collections.abc import Callable
from typing import Any

from xrayfeed.generator.compute.column_shares import ColumnShare, own
from xrayfeed.generator.compute.jit import f32, shared, u64
from xrayfeed.protocol.layout import Array

Step = Callable[[ColumnShare, Any, int, int, int], None]
"""Takes what it is given, an item, a channel or a scan, and a view."""


@shared
def project_vertices(
    column_share: ColumnShare, given: tuple[Array, ...], item: int, scan: int, view: int
) -> None:
    """Fill what `transmit_tile` calls `seen`."""
    slices, vertices_mm, directions, columns, depths = given
    scene, cosine, sine = slices[item], directions[0, view], directions[1, view]
    source_mm, centre = scene["source_object_mm"], f32(0.5) * f32(scene["width"]) - f32(0.5)
    per_tangent = source_mm / scene["column_mm"]
    # Not as many as the batch has room for: that would move the end of the vectorised part of this
    # loop, which rounds differently.
    for each in own(column_share, 0, int(scene["vertices"])):
        vertex = u64(each)
        x_mm, y_mm = vertices_mm[item, scan, vertex, 0], vertices_mm[item, scan, vertex, 1]
        past_mm = y_mm * cosine - x_mm * sine
        nearness = f32(1) / (source_mm + past_mm)
        tangent = (x_mm * cosine + y_mm * sine) * nearness
        columns[item, scan, view, vertex] = centre + tangent * per_tangent
        depths[item, scan, view, vertex] = past_mm * nearness


@shared
def take_shadow(
    column_share: ColumnShare, given: tuple[Array, ...], item: int, channel: int, view: int
) -> None:
    """The open beam scatters too, and is then as it was: only the shadow is spread."""
    slices, signals, shadows = given
    transmission, shadow = signals[0, item, channel, view], shadows[item, channel, view]
    width = int(slices[item]["width"])
    for column in own(column_share, 0, width):
        shadow[u64(column)] = f32(1) - transmission[u64(column)]
    for column in own(column_share, width, len(shadow)):
        shadow[u64(column)] = 0


@shared
def add_scatter(
    column_share: ColumnShare, given: tuple[Array, ...], item: int, channel: int, view: int
) -> None:
    slices, signals, blurred_shadows = given
    transmission, shadow = signals[0, item, channel, view], blurred_shadows[item, channel, view]
    share = slices[item]["scatter_fraction"]
    for column in own(column_share, 0, int(slices[item]["width"])):
        scattered = share * max(f32(1) - shadow[u64(column)], f32(0))
        transmission[u64(column)] = transmission[u64(column)] * (f32(1) - share) + scattered


@shared
def apply_response(
    column_share: ColumnShare, given: tuple[Array, ...], item: int, channel: int, view: int
) -> None:
    """A spectrum's row holds real and imaginary parts in turn."""
    spectra, responses = given
    spectrum, response = spectra[item, channel, view], responses[item]
    for each in own(column_share, 0, len(response)):
        weight, real = response[u64(each)], u64(2 * each)
        spectrum[real] *= weight
        spectrum[real + u64(1)] *= weight


STEPS: tuple[Step, ...] = project_vertices, take_shadow, add_scatter, apply_response
