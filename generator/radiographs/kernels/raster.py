"""Adds each triangle's depth to the rays that cross it: with a plus where they leave a label.

The sums are integers, and each edge gives the same crossing in all of its triangles. So a closed
surface leaves each ray exactly its path, in any order, and nothing beside its shadow.
"""

from typing import NamedTuple

from xrayfeed.generator.compute.jit import Record, f32, i32, i64, shared, u32, u64
from xrayfeed.generator.compute.sums import add_to
from xrayfeed.generator.radiographs.kernels import records
from xrayfeed.generator.radiographs.kernels.arguments import Drawing
from xrayfeed.generator.radiographs.kernels.records import SUB_RAY_BITS, SUB_RAYS
from xrayfeed.generator.radiographs.kernels.tiles import LANES, Tile, overlap, tally
from xrayfeed.generator.radiographs.kernels.windows import row_of_samples
from xrayfeed.protocol.layout import Array

_SLOPE_BITS = 30
# A volume is counted in steps of so many quanta, for the lanes' sum to fit in 32 bits.
VOLUME_STEP = 64


class _Corner(NamedTuple):
    x: int
    y: int
    depth: float


_Corners = tuple[_Corner, _Corner, _Corner]


class _Plane(NamedTuple):
    """A triangle's depth, from its top corner. A sliver's is held within that of its corners."""

    per_x: float
    per_y: float
    least: float
    most: float


class _Target(NamedTuple):
    """The rays that a part's sheets hold, and where ray (0, 0) would lie in the first."""

    left: int
    right: int
    top: int
    bottom: int
    origin: int
    per_row: int
    per_sheet: int


class _Sums(NamedTuple):
    """Where a triangle's depth goes, and with what factor; and the cell that limits it, if any."""

    inner: int
    inner_factor: float
    outer: int
    outer_factor: float
    cell: int
    counts_volume: bool


class _Run(NamedTuple):
    """Neighbouring rays that cross a triangle: as many as there are lanes, or fewer."""

    rays: int
    depth: float
    per_ray: float
    least: float
    most: float
    quanta_per_mm: float
    per_source_mm: float


@shared
def _target(window: Record, scene: Record, top: int) -> _Target:
    side = i32(scene["rays_per_side"])
    left, right = i32(window["columns"][0] * side), i32(window["columns"][1] * side)
    rows = max(window["rows"][0], i32(top)), min(window["rows"][1], i32(top + scene["band_rows"]))
    origin = i32(row_of_samples(window, side, top, i32(0)))
    first, end = i32(rows[0] * side), i32(rows[1] * side)
    return _Target(left, right, first, end, origin, i32(right - left), window["sheet_samples"])


@shared
def _corner(placed: Array, key: int) -> _Corner:
    at = u32(key)
    return _Corner(i32(placed[0, at]), i32(key >> i64(32)), placed[2, at])


@shared
def _from_the_top(placed: Array, triangle: Array, offset: int) -> tuple[_Corners, int]:
    """And -1 if that has turned the triangle over. Sorting integers takes no branch."""
    a, b, c = (
        _key(placed, offset + triangle[0]),
        _key(placed, offset + triangle[1]),
        _key(placed, offset + triangle[2]),
    )
    top, bottom = min(a, min(b, c)), max(a, max(b, c))
    corners = (
        _corner(placed, top),
        _corner(placed, a ^ b ^ c ^ top ^ bottom),
        _corner(placed, bottom),
    )
    return corners, i32(-1) if (b < a) ^ (c < a) ^ (c < b) else i32(1)


@shared
def _key(placed: Array, vertex: int) -> int:
    return i64(i32(placed[1, u32(vertex)])) << i64(32) | i64(u32(vertex))


@shared
def _next_ray(coordinate: int) -> int:
    return i32(i32(coordinate + i32(SUB_RAYS - 1)) >> i32(SUB_RAY_BITS))


@shared
def _slope(a: _Corner, b: _Corner) -> int:
    return i64(f32(i32(b.x - a.x)) / f32(max(i32(b.y - a.y), i32(1))) * f32(2**_SLOPE_BITS))


@shared
def _crossing(x: int, slope: int, down: int) -> int:
    """The first ray to the right of an edge, that far below its top."""
    return _next_ray(i32(x + i32((slope * i64(down)) >> i64(_SLOPE_BITS))))


@shared
def _plane(a: _Corner, b: _Corner, c: _Corner) -> _Plane:
    bx, by, cx, cy = i32(b.x - a.x), i32(b.y - a.y), i32(c.x - a.x), i32(c.y - a.y)
    area = f32(i64(bx) * i64(cy) - i64(by) * i64(cx))
    per_area = f32(1) / (area if area else f32(1))
    to_b, to_c = (b.depth - a.depth) * per_area, (c.depth - a.depth) * per_area
    least, most = min(a.depth, min(b.depth, c.depth)), max(a.depth, max(b.depth, c.depth))
    return _Plane(to_b * f32(cy) - to_c * f32(by), to_c * f32(bx) - to_b * f32(cx), least, most)


@shared
def _volume(quanta: float, widening: tuple[float, float]) -> int:
    """The beam's cross-section, summed up to that depth."""
    return i32(quanta * (f32(1 / VOLUME_STEP) + quanta * (widening[0] + quanta * widening[1])))


@shared
def _quanta(run: _Run, lane: int, factor: float) -> int:
    """Undoes the perspective."""
    held = min(max(run.depth + run.per_ray * f32(lane), run.least), run.most)
    return i32(held * run.quanta_per_mm / (f32(1) - held * run.per_source_mm) * factor)


@shared
def _within(run: _Run, lane: int, value: int) -> int:
    """0 past the run's end. A condition would keep the lanes from becoming one vector."""
    return i32(value & i32(i32(lane - run.rays) >> i32(31)))


@shared
def _read_lanes(samples: Array, first: int) -> tuple[int, ...]:
    """Read before anything is written, they can be one vector. A GPU needs only the first."""
    s, at = samples, u64(u32(first))
    low = s[at], s[at + u64(1)], s[at + u64(2)], s[at + u64(3)]
    return low + (s[at + u64(4)], s[at + u64(5)], s[at + u64(6)], s[at + u64(7)])  # noqa: RUF005


@shared
def _add_run(
    run: _Run,
    lanes: int,
    samples: Array,
    at: int,
    way: int,
    sums: _Sums,
    target: _Target,
    widening: tuple[float, float],
) -> int:
    """Return the volume. Loops of a fixed length leave a CPU no branch to guess."""
    volume, inner = i32(0), u64(u32(at + sums.inner))
    if sums.cell:
        firsts = _read_lanes(samples, i32(at + sums.cell))
        lasts = _read_lanes(samples, i32(at + sums.cell + target.per_sheet))
        for lane in range(lanes):
            kept = _within(
                run, lane, min(max(_quanta(run, lane, f32(1)), firsts[lane]), lasts[lane])
            )
            add_to(samples, inner + u64(lane), i32(way * kept))
            volume = i32(volume + _volume(f32(kept), widening))
        return volume
    for sheet in range(2 if sums.outer_factor else 1):
        first = u64(u32(at + sums.outer)) if sheet else inner
        factor = f32(way) * (sums.outer_factor if sheet else sums.inner_factor)
        for lane in range(lanes):
            add_to(samples, first + u64(lane), _within(run, lane, _quanta(run, lane, factor)))
    if sums.counts_volume:
        for lane in range(lanes):
            own = _volume(f32(_quanta(run, lane, f32(1))), widening)
            volume = i32(volume + _within(run, lane, own))
    return volume


@shared
def _draw(
    corners: _Corners,
    sign: int,
    target: _Target,
    sums: _Sums,
    scene: Record,
    samples: Array,
    lanes: int,
) -> tuple[int, bool]:
    """Return the volume that it adds, and whether it reaches the image's edge."""
    a, b, c = corners
    row, end = max(_next_ray(a.y), target.top), min(_next_ray(c.y), target.bottom)
    first = max(_next_ray(min(a.x, min(b.x, c.x))), target.left)
    last = min(_next_ray(max(a.x, max(b.x, c.x))), target.right)
    volume, is_at_edge = i64(0), False
    if (row >= end) | (first >= last):
        return volume, is_at_edge
    long, upper, lower, plane = _slope(a, c), _slope(a, b), _slope(b, c), _plane(a, b, c)
    scales, inner = (scene["quanta_per_mm"], scene["per_source_mm"]), scene["inner_rays"]
    widening, per_ray = (scene["widening"][0], scene["widening"][1]), plane.per_x * f32(SUB_RAYS)
    is_near_edge = (first < inner[0]) | (last > inner[1]) | (row < inner[2]) | (end > inner[3])
    while row < end:
        y = i32(row << i32(SUB_RAY_BITS))
        one, below = _crossing(a.x, long, i32(y - a.y)), _crossing(b.x, lower, i32(y - b.y))
        above = _crossing(a.x, upper, i32(y - a.y))
        other = i32(below ^ ((below ^ above) & i32(i32(y - b.y) >> i32(31))))
        left = min(max(min(one, other), target.left), target.right)
        right = min(max(one, other), target.right)
        if is_near_edge and left < right:
            is_at_edge |= (
                (left < inner[0]) | (right > inner[1]) | (row < inner[2]) | (row >= inner[3])
            )
        way = sign if other < one else i32(-sign)
        start, depth = (
            i32(target.origin + row * target.per_row),
            a.depth + plane.per_y * f32(i32(y - a.y)),
        )
        is_due = lanes > 1 or left < right
        while is_due:
            own = depth + plane.per_x * f32(i32(i32(left << i32(SUB_RAY_BITS)) - a.x))
            run = _Run(
                i32(right - left), own, per_ray, plane.least, plane.most, scales[0], scales[1]
            )
            volume += way * i64(
                _add_run(run, lanes, samples, i32(start + left), way, sums, target, widening)
            )
            left = i32(left + lanes)
            is_due = left < right
        row = i32(row + i32(1))
    return volume * VOLUME_STEP, is_at_edge


@shared
def _between_labels(scene: Record, inside: int, outside: int) -> _Sums:
    """With one energy, all labels share one sheet."""
    scale, size = scene["path_scale"], i32(scene["sheet_samples"] * scene["sheets_per_label"])
    inner, outer = scene["mu_scale"][u32(inside)] * scale, f32(0)
    outer = scene["mu_scale"][u32(outside)] * scale if outside else outer
    if not size:
        inner, outer = inner - outer, f32(0)
    return _Sums(
        i32(i32(inside - 1) * size),
        inner,
        i32(i32(outside - 1) * size),
        -outer,
        i32(0),
        not outside,
    )


@shared
def _in_cell(whole: _Target, window: Array, side: int) -> _Target:
    left, right = i32(window[0] * side), i32(window[1] * side)
    top, bottom = max(i32(window[2] * side), whole.top), min(i32(window[3] * side), whole.bottom)
    return _Target(left, right, top, bottom, whole.origin, whole.per_row, whole.per_sheet)


@shared
def _draw_part(
    given: Drawing, tile: Tile, part: Record, is_defect: bool, low: int, high: int, first: int
) -> None:
    """Its triangles from `first` + `low` on: those of its labels, or those of its defect.

    A region's are drawn once for each kept cell.
    """
    scene, samples = given.scenes[tile.item], given.samples[tile.item]
    placed, triangles, offset = given.placed[tile.item], given.triangles, part["first_vertex"]
    product, is_region = (
        given.products[tile.item, part["product"]],
        is_defect and not part["is_whole"],
    )
    total, is_cut_off = i64(0), False
    for cell in range(product["kept_cells"] if is_region else 1):
        target, sums = _target(scene, scene, given.top), _between_labels(scene, i32(1), i32(0))
        if is_defect:
            insert = given.inserts[tile.item, u32(part["insert"])]
            target = _target(insert, scene, given.top)
            own = i32(insert["cell_samples"] + 2 * cell * target.per_sheet) if is_region else i32(0)
            sums = _Sums(insert["first_sample"], f32(1), i32(0), f32(0), own, True)
        if is_region:
            target = _in_cell(
                target, product["cell_windows"][u32(cell)], i32(scene["rays_per_side"])
            )
        for c in range(low, high):
            at = u32(first + c)
            corners, sign = _from_the_top(placed, triangles[at], offset)
            if not is_defect:
                sums = _between_labels(
                    scene, triangles[at, 3] >> i32(8), triangles[at, 3] & i32(255)
                )
            volume, is_at_edge = _draw(
                corners, sign, target, sums, scene, samples, min(tile.width, LANES)
            )
            total, is_cut_off = total + volume, is_cut_off | (is_at_edge & sums.counts_volume)
    which = records.REGION_VOLUME if is_region else records.OBJECT_VOLUME
    tally(tile, given.tallies, which if is_defect else records.BODY_VOLUME, total)
    tally(tile, given.tallies, records.CUT_OFF, is_cut_off and not is_defect)


@shared
def draw_triangles(given: Drawing, tile: Tile) -> None:
    scene = given.scenes[tile.item]
    for number in range(2 * scene["part_count"] if tile.first < scene["triangles"] else 0):
        part, kind = given.parts[tile.item, u32(number >> 1)], u32(number & 1)
        start, end = part["triangle_places"][kind], part["triangle_places"][kind + u32(1)]
        low, high = overlap(tile, start, end)
        if low < high:
            first = i32(part["mesh"]["first_triangles"][kind] + tile.first - start)
            _draw_part(given, tile, part, kind != u32(0), low, high, first)
