"""Gathers a ray's path through each material, from sheets, grey fields and shadows.

Paths are in mm of depth, times the label's `mu_scale`. With one energy, all labels are material 0.
"""

from typing import NamedTuple

from xrayfeed.generator.compute.jit import Record, f32, i32, shared, u32, u64
from xrayfeed.generator.radiographs.kernels.records import CONTAMINANT, NO_INSERT
from xrayfeed.generator.radiographs.kernels.tiles import Tile, fill, line, whole_vectors, within
from xrayfeed.generator.radiographs.kernels.windows import (
    FIRST_POINT,
    POINTS,
    THICKNESS,
    cell_of,
    next_insert,
    row_of_samples,
)
from xrayfeed.protocol.layout import Array

# Lines of `work`: a ray's length for each mm of depth; its share of the pixel; that share, were
# it not for shadows; the shadow that is the most uneven in the pixel, and by how much. The
# materials' paths follow.
SLANT, WEIGHT, _SHARE, _UNEVEN, _UNEVENNESS, PATH_LINES = range(6)
# A shadow whose optical depth has less variance within a pixel counts as even.
_EVEN_VARIANCE = 1e-5


class Pixels(NamedTuple):
    """One tuple's share of what shading is given."""

    scene: Record
    inserts: Array
    beams: Array
    mu_per_mm: Array
    fields: Array
    samples: Array
    field_sums: Array
    patches: Array
    top: int


@shared
def _material(scene: Record, label: int) -> int:
    return u32(i32(i32(label) - i32(1)) * scene["sheets_per_label"]) if label else u32(0)


@shared
def _first_sample(tile: Tile, pixels: Pixels, window: Record, ray: int) -> int:
    """Of that ray of the tile's first pixel. Those of the next pixels lie a side apart."""
    side = i32(pixels.scene["rays_per_side"])
    down = i32((f32(ray) + f32(0.5)) / f32(side))
    start = row_of_samples(window, side, pixels.top, i32(tile.row * side + down))
    return i32(start + i32(tile.first * side) + i32(ray - down * side))


@shared
def measure_thickness(tile: Tile, pixels: Pixels) -> None:
    """Of objects and regions, as the mean over each pixel's rays."""
    scene, inserts, own = pixels.scene, pixels.inserts, pixels.patches[THICKNESS]
    side, slants = i32(scene["rays_per_side"]), line(tile, SLANT)
    per_quantum = f32(1) / (scene["quanta_per_mm"] * f32(i32(side * side)))
    slot = next_insert(tile, scene, inserts, i32(0))
    while slot < scene["insert_count"]:
        insert = inserts[u32(slot)]
        if insert["role"] < CONTAMINANT:
            (low, high), met = within(tile, insert), i32(0)
            cell = i32(cell_of(insert, tile.row, tile.first))
            for ray in range(side * side):
                at = i32(insert["first_sample"] + _first_sample(tile, pixels, insert, i32(ray)))
                for c in range(low, high):
                    quanta = max(pixels.samples[u64(at + c * side)], i32(0))
                    path_mm = f32(quanta) * per_quantum * tile.work[slants + u64(c)]
                    own[u64(cell + c)] = path_mm + (own[u64(cell + c)] if ray else f32(0))
                    met = i32(met | quanta)
            if met:
                insert["is_met"] = 1
        slot = next_insert(tile, scene, inserts, i32(slot + i32(1)))


@shared
def find_surfaces(tile: Tile, pixels: Pixels) -> tuple[int, int]:
    """The columns that need all of their rays. In the others, one stands for all."""
    scene, inserts, left, right = pixels.scene, pixels.inserts, i32(tile.count), i32(0)
    side, (low, high) = i32(scene["rays_per_side"]), within(tile, scene)
    fill(tile, _SHARE, f32(1))
    if side == 1 or low >= high:
        return i32(0), i32(0)
    first, end = i32(high * side), i32(0)
    for number in range(scene["sheets"] * side):
        sheet = i32(u32(number) // u32(side))
        at = _first_sample(tile, pixels, scene, i32((number - sheet * side) * side))
        at = i32(at + sheet * scene["sheet_samples"])
        for ray in range(i32(low * side), i32(high * side)):
            is_met = pixels.samples[u64(at) + u64(ray)] != 0
            first = min(first, i32(ray) if is_met else i32(2**30))
            end = max(end, i32(ray + 1) if is_met else i32(0))
    if first < end:
        left, right = i32(u32(first) // u32(side)), i32(u32(end + side - 1) // u32(side))
    slot = next_insert(tile, scene, inserts, i32(0))
    while slot < scene["insert_count"]:
        if inserts[u32(slot)]["role"] < CONTAMINANT:
            low, high = within(tile, inserts[u32(slot)])
            left, right = min(left, low), max(right, high)
        slot = next_insert(tile, scene, inserts, i32(slot + i32(1)))
    left, right = whole_vectors(tile, left, right)
    for c in range(left, right):
        tile.work[line(tile, _SHARE) + u64(c)] = f32(1) / f32(i32(side * side))
    return left, right


@shared
def find_uneven(tile: Tile, pixels: Pixels, left_out: int) -> tuple[int, int]:
    """Note each pixel's most uneven shadow, at one energy; return the columns that have one."""
    scene, inserts, patches, work = pixels.scene, pixels.inserts, pixels.patches, tile.work
    if not scene["additions"]:
        return i32(0), i32(0)
    beam, scale, left, right = pixels.beams[0], scene["mu_scale"], i32(tile.count), i32(0)
    mu_per_mm = pixels.mu_per_mm[u32(beam["first_node"] + (beam["nodes"] >> u32(1)))]
    uneven, most = line(tile, _UNEVEN), line(tile, _UNEVENNESS)
    fill(tile, _UNEVEN, f32(NO_INSERT))
    fill(tile, _UNEVENNESS, f32(_EVEN_VARIANCE))
    slot = next_insert(tile, scene, inserts, i32(0))
    while slot < scene["insert_count"]:
        insert = inserts[u32(slot)]
        if insert["role"] >= CONTAMINANT and slot != left_out:
            label, host = insert["label"], insert["host_label"]
            contrast = mu_per_mm[_material(scene, label)] * scale[label]
            contrast -= mu_per_mm[_material(scene, host)] * scale[host] if host else f32(0)
            (low, high), first = within(tile, insert), i32(cell_of(insert, tile.row, tile.first))
            for c in range(low, high):
                cell = u64(first + c)
                variance = -patches[THICKNESS, cell] * patches[THICKNESS, cell]
                for point in range(1, POINTS):
                    path_mm = patches[FIRST_POINT + 2 * point + 1, cell]
                    variance += patches[FIRST_POINT + 2 * point, cell] * path_mm * path_mm
                if variance * contrast * contrast > work[most + u64(c)]:
                    work[uneven + u64(c)] = f32(slot)
                    work[most + u64(c)] = variance * contrast * contrast
                    left, right = min(left, i32(c)), max(right, i32(c + 1))
        slot = next_insert(tile, scene, inserts, i32(slot + i32(1)))
    return left, right


@shared
def _open_line(tile: Tile, material: int, used: int) -> int:
    bit = u64(1) << u64(material)
    if not used & bit:
        fill(tile, PATH_LINES + material, f32(0))
    return u64(used | bit)


@shared
def _add_sheet(
    tile: Tile, pixels: Pixels, window: Record, at: int, material: int, factor: float, used: int
) -> int:
    (low, high), paths = within(tile, window), line(tile, PATH_LINES + material)
    side, met = i32(pixels.scene["rays_per_side"]), i32(0)
    opened = _open_line(tile, material, used)
    for c in range(low, high):
        quanta = pixels.samples[u64(at) + u64(c) * u64(side)]
        tile.work[paths + u64(c)] += f32(quanta) * factor
        met = i32(met | quanta)
    return opened if met else used


@shared
def _add_shadow(
    tile: Tile, pixels: Pixels, slot: int, point: int, material: int, factor: float
) -> None:
    """Its mean path; or where it is the uneven one, the path of one share of the pixel."""
    insert, patches, work = pixels.inserts[u32(slot)], pixels.patches, tile.work
    (low, high), first = within(tile, insert), i32(cell_of(insert, tile.row, tile.first))
    paths, uneven, slants = (
        line(tile, PATH_LINES + material),
        line(tile, _UNEVEN),
        line(tile, SLANT),
    )
    means, own = patches[THICKNESS], patches[u32(FIRST_POINT + 2 * point + 1)]
    for c in range(low, high):
        mean_mm, own_mm = means[u64(first + c)], own[u64(first + c)]
        path_mm = own_mm if work[uneven + u64(c)] == f32(slot) else mean_mm
        work[paths + u64(c)] += path_mm * factor / work[slants + u64(c)]


@shared
def _weigh(tile: Tile, pixels: Pixels, slot: int, point: int) -> None:
    insert, work = pixels.inserts[u32(slot)], tile.work
    (low, high), first = within(tile, insert), i32(cell_of(insert, tile.row, tile.first))
    weights, uneven = line(tile, WEIGHT), line(tile, _UNEVEN)
    shares = pixels.patches[u32(FIRST_POINT + 2 * point)]
    for c in range(low, high):
        own, before = (
            shares[u64(first + c)] * work[line(tile, _SHARE) + u64(c)],
            work[weights + u64(c)],
        )
        work[weights + u64(c)] = own if work[uneven + u64(c)] == f32(slot) else before


@shared
def gather_paths(tile: Tile, pixels: Pixels, ray: int, point: int, left_out: int) -> int:
    """Fill WEIGHT, and the paths of the materials whose bits are returned."""
    scene, inserts, scale, used = pixels.scene, pixels.inserts, pixels.scene["mu_scale"], u64(0)
    per_quantum, weights, shares = (
        f32(1) / scene["quanta_per_mm"],
        line(tile, WEIGHT),
        line(tile, _SHARE),
    )
    for c in range(tile.count):
        tile.work[weights + u64(c)] = f32(0) if point else tile.work[shares + u64(c)]
    low, high = within(tile, scene)
    if low < high:
        at, factor = _first_sample(tile, pixels, scene, ray), per_quantum / scene["path_scale"]
        for sheet in range(scene["sheets"]):
            first = i32(at + sheet * scene["sheet_samples"])
            used = _add_sheet(tile, pixels, scene, first, u32(sheet), factor, used)
        for number in range(2 * len(pixels.field_sums)):
            field, sums = (
                pixels.fields[u32(number >> 1)],
                pixels.field_sums[u32(number >> 1), tile.row],
            )
            label = field["host_label"] if number & 1 else field["label"]
            if label:
                used = _open_line(tile, _material(scene, label), used)
                paths = line(tile, PATH_LINES + _material(scene, label))
                factor = -scale[label] if number & 1 else scale[label]
                for c in range(tile.count):
                    tile.work[paths + u64(c)] += sums[u64(tile.first) + u64(c)] * factor
    slot = next_insert(tile, scene, inserts, i32(0))
    while slot < scene["insert_count"]:
        insert = inserts[u32(slot)]
        is_shadow = insert["role"] >= CONTAMINANT
        # It adds its own label, and takes away its host's.
        for end in range(0 if slot == left_out else 2):
            label = insert["host_label"] if end else insert["label"]
            material, factor = _material(scene, label), -scale[label] if end else scale[label]
            if not label:
                continue
            if is_shadow:
                used = _open_line(tile, material, used)
                _add_shadow(tile, pixels, slot, point, material, factor)
            else:
                first = i32(insert["first_sample"] + _first_sample(tile, pixels, insert, ray))
                used = _add_sheet(tile, pixels, insert, first, material, factor * per_quantum, used)
        if is_shadow:
            _weigh(tile, pixels, slot, point)
        slot = next_insert(tile, scene, inserts, i32(slot + i32(1)))
    return used
