"""One view of one phantom: exact path lengths, the spectrum that gets through, and its reading."""

import math

from xrayfeed.generator.compute.column_shares import ColumnShare, own
from xrayfeed.generator.compute.elementary import log, survival
from xrayfeed.generator.compute.jit import Record, f32, i32, shared, u64
from xrayfeed.generator.physics import detector
from xrayfeed.generator.physics.photons import optical_depth
from xrayfeed.generator.tomograms.records import Crossed, Seen
from xrayfeed.protocol.layout import Array

_TINY = 1e-37


@shared
def _ceil(x: float) -> int:
    whole = i32(x)
    return whole + (f32(whole) < x)


@shared
def _tangents(scene: Record) -> tuple[float, float]:
    """A column's tangent to the central ray is the first times the column, plus the second."""
    per_column = scene["column_mm"] / scene["source_object_mm"]
    return per_column, (f32(0.5) - f32(0.5) * f32(scene["width"])) * per_column


@shared
def _slant(tangents: tuple[float, float], column: int) -> float:
    tangent = tangents[0] * f32(i32(column)) + tangents[1]
    return math.sqrt(f32(1) + tangent * tangent)


@shared
def _trace(
    column_share: ColumnShare,
    scene: Record,
    edges: tuple[Array, Array],
    seen: tuple[Array, Array],
    materials: int,
    tile: tuple[int, int],
    paths_mm: Array,
) -> None:
    """A path is the sum, over the edges that its ray crosses, of jump times distance.

    Each vertex was projected once, so a ray through it counts for just one of two joined edges.
    """
    ends, jumps = edges
    columns, depths = seen
    first, count = tile
    source_mm = scene["source_object_mm"]
    for material in range(materials):
        for ray in own(column_share, 0, count):
            paths_mm[u64(material), u64(ray)] = 0
    for each in range(scene["edges"]):
        edge = u64(each)
        start, end = ends[edge, 0], ends[edge, 1]
        from_column, to_column = columns[start], columns[end]
        low = max(_ceil(min(from_column, to_column)) - first, 0)
        high = min(_ceil(max(from_column, to_column)) - first, count)
        if low >= high:
            continue
        from_depth = depths[start]
        slope = (depths[end] - from_depth) / (to_column - from_column)
        signed_mm = math.copysign(source_mm, from_column - to_column)
        for ray in own(column_share, low, high):
            depth = from_depth + (f32(i32(ray + first)) - from_column) * slope
            distance_mm = signed_mm * depth / (f32(1) - depth)
            for material in range(materials):
                paths_mm[u64(material), u64(ray)] += jumps[edge, u64(material)] * distance_mm
    tangents = _tangents(scene)
    for ray in own(column_share, 0, count):
        slant = _slant(tangents, ray + first)
        for material in range(materials):
            paths_mm[u64(material), u64(ray)] *= slant


@shared
def transmit_tile(
    column_share: ColumnShare,
    mu_per_mm: Array,
    drawn: Crossed,
    seen: Seen,
    materials: int,
    work: Array,
    signals: Array,
    place: tuple[int, int, int],
) -> None:
    """Fill `signals` (2, item, channel, view, column) with transmission and photons per count.

    `work` has a row for each material and two more, and sets the tile's width. `seen` has, by item,
    scan, view and vertex, the column and s / (s + source_object_mm) for a distance s past the axis.
    That is linear in the column along an edge, and keeps its digits with a distant source.
    """
    item, view, first = place
    slices, beams, ends, jumps = drawn
    scene, edges = slices[item], (ends[item], jumps[item])
    tile = first, min(work.shape[1], int(scene["width"]) - first)
    signal, variance = work[materials], work[materials + 1]
    traced = -1
    for channel in range(beams.shape[1]):
        beam = beams[item, channel]
        scan = min(int(beam["scan"]), seen[0].shape[1] - 1)
        if scan != traced:
            vertices, traced = (seen[0][item, scan, view], seen[1][item, scan, view]), scan
            _trace(column_share, scene, edges, vertices, materials, tile, work)
        for ray in own(column_share, 0, tile[1]):
            signal[u64(ray)] = variance[u64(ray)] = f32(_TINY)
        for node in range(beam["nodes"]):
            table = mu_per_mm[beam["first_node"] + node]
            weights = beam["signal"][node], beam["counts_per_photon"][node]
            for ray in own(column_share, 0, tile[1]):
                share = survival(optical_depth(table, work[:, u64(ray)], materials))
                signal[u64(ray)] += weights[0] * share
                variance[u64(ray)] += weights[1] * share
        transmission, per_count = signals[0, item, channel, view], signals[1, item, channel, view]
        for ray in own(column_share, 0, tile[1]):
            transmission[u64(ray + first)] = signal[u64(ray)]
            per_count[u64(ray + first)] = signal[u64(ray)] / variance[u64(ray)]


@shared
def read_row(
    column_share: ColumnShare,
    slices: Array,
    beams: Array,
    signals: Array,
    rows: Array,
    place: tuple[int, int, int],
) -> tuple[int, int]:
    """Write -ln(reading / flat field) times the ray's cosine, and zeros beyond the width.

    Returns how many of this member's readings were starved, and how many clipped.
    """
    item, channel, view = place
    scene, row = slices[item], rows[item, channel, view]
    transmission, per_count = signals[0, item, channel, view], signals[1, item, channel, view]
    width, tangents = int(scene["width"]), _tangents(scene)
    readout = detector.readout_of(beams[item, channel])
    flat, many = readout.open_beam_count, f32(detector.MANY_PHOTONS)
    scarce = starved = clipped = i32(0)
    for column in own(column_share, width, len(row)):
        row[u64(column)] = 0
    if flat == f32(0):
        for column in own(column_share, 0, width):
            row[u64(column)] = -log(transmission[u64(column)]) / _slant(tangents, column)
        return starved, clipped

    first_draw = (view << 16) + int(scene["first_column"])
    for column in own(column_share, 0, width):
        gain = per_count[u64(column)]
        mean = detector.mean_photons(readout, transmission[u64(column)], gain)
        row[u64(column)] = detector.reading(readout, mean, gain, first_draw + column, False)
        scarce = i32(scarce + (mean < many))
    # Apart, since their search would keep the loop above from being vectorised.
    for column in own(column_share, 0, width if scarce else 0):
        gain = per_count[u64(column)]
        mean = detector.mean_photons(readout, transmission[u64(column)], gain)
        if mean < many:
            row[u64(column)] = detector.reading(readout, mean, gain, first_draw + column, True)
    for column in own(column_share, 0, width):
        count, gain = row[u64(column)], per_count[u64(column)]
        value, none, over = detector.corrected(readout, count, flat, gain)
        row[u64(column)] = value / _slant(tangents, column)
        starved, clipped = i32(starved + none), i32(clipped + over)
    return starved, clipped
