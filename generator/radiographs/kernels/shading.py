"""From the paths of a pixel's rays to the mean signal that they bring to it."""

from xrayfeed.generator.compute.elementary import log, survival
from xrayfeed.generator.compute.jit import f32, i32, shared, u32, u64
from xrayfeed.generator.radiographs.kernels.arguments import Shading
from xrayfeed.generator.radiographs.kernels.paths import (
    PATH_LINES,
    SLANT,
    WEIGHT,
    Pixels,
    find_surfaces,
    find_uneven,
    gather_paths,
    measure_thickness,
)
from xrayfeed.generator.radiographs.kernels.records import NO_INSERT, PACKAGE
from xrayfeed.generator.radiographs.kernels.tiles import (
    Tile,
    fill,
    line,
    narrowed,
    whole_vectors,
    within,
)
from xrayfeed.generator.radiographs.kernels.windows import POINTS, cell_of, mm_per_t, next_insert
from xrayfeed.protocol.layout import Array

# After the lines of paths.py come the depth at one energy, and then these sums for each channel.
_LEAST_DEPTH, _SIGNAL, _VARIANCE, _OPEN_SIGNAL = range(4)
_PER_CHANNEL = 4
_NO_LIGHT = 1e30


def work_lines(channels: int, materials: int) -> int:
    return PATH_LINES + materials + 1 + _PER_CHANNEL * channels


@shared
def _depth_line(pixels: Pixels) -> int:
    return i32(PATH_LINES + pixels.mu_per_mm.shape[1])


@shared
def _sums_line(pixels: Pixels, channel: int) -> int:
    return i32(_depth_line(pixels) + 1 + _PER_CHANNEL * channel)


@shared
def _optical_depths(tile: Tile, pixels: Pixels, mu_per_mm: Array, used: int) -> None:
    """At one node. Bit n of `used` says that material n has paths."""
    work, depths, material = tile.work, line(tile, _depth_line(pixels)), u32(0)
    fill(tile, _depth_line(pixels), f32(0))
    while used:
        if used & u64(1):
            mu, paths = mu_per_mm[material], line(tile, PATH_LINES + material)
            for c in range(tile.count):
                work[depths + u64(c)] += mu * work[paths + u64(c)]
        used, material = u64(used >> u64(1)), u32(material + u32(1))


@shared
def _add_light(
    tile: Tile, pixels: Pixels, channel: int, signal: float, variance: float, is_first: bool
) -> None:
    """Rays and energies add up as intensities. Counting from the brightest keeps steel finite."""
    work, sums, width = tile.work, line(tile, _sums_line(pixels, channel)), u64(tile.width)
    depths, slants, weights = line(tile, _depth_line(pixels)), line(tile, SLANT), line(tile, WEIGHT)
    for c in range(tile.count):
        at, weight = sums + u64(c), work[weights + u64(c)]
        depth = work[depths + u64(c)] * work[slants + u64(c)] if weight > f32(0) else f32(_NO_LIGHT)
        signals, variances, opens = at + width, at + u64(2) * width, at + u64(3) * width
        if is_first:
            work[at], work[variances] = depth, variance * weight
            work[signals] = work[opens] = signal * weight
        else:
            least, added = work[at], signal * weight
            share = survival(abs(depth - least))
            old, new = (share, f32(1)) if depth < least else (f32(1), share)
            work[at], work[opens] = min(depth, least), work[opens] + added
            work[signals] = work[signals] * old + added * new
            work[variances] = work[variances] * old + variance * weight * new


@shared
def _shade(whole: Tile, pixels: Pixels, left_out: int) -> None:
    """Leave each channel's -ln(I/I0) and photons per count in its first two lines."""
    surfaces, (low, high) = find_surfaces(whole, pixels), find_uneven(whole, pixels, left_out)
    side = i32(pixels.scene["rays_per_side"]) if surfaces[0] < surfaces[1] else i32(1)
    uneven, points, lights = whole_vectors(whole, low, high), POINTS if low < high else 1, i32(0)
    # One counter for all: nested loops would hold more of a GPU's registers.
    for number in range(i32(points * side * side)):
        ray = i32(number) if points == 1 else i32(u32(number) // u32(POINTS))
        point = i32(number - ray * points)
        # Only where a shadow is uneven do the further points have a weight.
        low, high = surfaces if ray else (i32(0), i32(whole.count))
        low, high = (max(low, uneven[0]), min(high, uneven[1])) if point else (low, high)
        if low >= high:
            continue
        tile = narrowed(whole, low, high)
        used = gather_paths(tile, pixels, ray, point, left_out)
        for channel in range(len(pixels.beams)):
            beam, signal, variance = pixels.beams[u32(channel)], f32(0), f32(0)
            is_first = number == 0
            for each in range(beam["nodes"]):
                node = u32(each)
                signal += beam["signal"][node]
                variance += beam["counts_per_photon"][node]
                # Where rays have crossed nothing, all energies are alike.
                if used or u32(node + u32(1)) == beam["nodes"]:
                    _optical_depths(
                        tile, pixels, pixels.mu_per_mm[u32(beam["first_node"] + node)], used
                    )
                    _add_light(tile, pixels, channel, signal, variance, is_first)
                    signal, variance, is_first, lights = f32(0), f32(0), False, i32(lights + 1)
    for channel in range(len(pixels.beams)):
        _finish(whole, line(whole, _sums_line(pixels, channel)), lights > len(pixels.beams))


@shared
def _finish(tile: Tile, sums: int, is_mixed: bool) -> None:
    work, width = tile.work, u64(tile.width)
    for c in range(tile.count):
        at = sums + u64(c)
        signal, open_signal = max(work[at + width], f32(1e-30)), work[at + u64(3) * width]
        # In this form, the open beam comes out as exactly 0.
        if is_mixed:
            lost = max(open_signal - signal, f32(0))
            work[at] += log(f32(1) + lost / signal)
        work[at + width] = signal / max(work[at + u64(2) * width], f32(1e-30))


@shared
def _next_defect(tile: Tile, pixels: Pixels, slot: int) -> int:
    while slot < pixels.scene["insert_count"]:
        slot = next_insert(tile, pixels.scene, pixels.inserts, i32(slot + i32(1)))
        if slot < pixels.scene["insert_count"] and pixels.inserts[u32(slot)]["role"] != PACKAGE:
            break
    return slot


@shared
def shade_pixels(given: Shading, band: Tile) -> None:
    """Write the noiseless planes. For visibility, shade again without each defect."""
    item, row, first = band.item, u32(band.row + given.top), u64(band.first)
    tile = Tile(item, row, band.first, band.count, band.work, band.whole, band.width)
    scene, work, patches = given.scenes[item], band.work, given.patches[item]
    pixels = Pixels(
        scene,
        given.inserts[item],
        given.beams[item],
        given.mu_per_mm[scene["model"]],
        given.fields[scene["model"]],
        given.samples[item],
        given.field_sums[item],
        patches,
        given.top,
    )
    slants, per_mm = line(tile, SLANT), f32(1) / scene["source_detector_mm"]
    for c in range(tile.count):
        x = f32(i32(tile.first + c)) + f32(0.5)
        work[slants + u64(c)] = mm_per_t(scene, x, f32(row) + f32(0.5)) * per_mm
    measure_thickness(tile, pixels)
    channels, left_out = len(pixels.beams), i32(NO_INSERT)
    while left_out < scene["insert_count"]:
        _shade(tile, pixels, left_out)
        for channel in range(channels):
            sums, depths = (
                line(tile, _sums_line(pixels, channel)),
                given.depths[item, u32(channel), row],
            )
            if left_out == NO_INSERT:
                per_counts = given.per_counts[item, u32(channel), row]
                for c in range(tile.count):
                    depths[first + u64(c)] = work[sums + u64(c)]
                    per_counts[first + u64(c)] = work[sums + u64(tile.width) + u64(c)]
                if len(given.transmissions):
                    transmissions = given.transmissions[item, u32(channel), row]
                    for c in range(tile.count):
                        transmissions[first + u64(c)] = survival(work[sums + u64(c)])
            else:
                insert, gains = (
                    pixels.inserts[u32(left_out)],
                    patches[u32(len(patches) - channels + channel)],
                )
                low, high = within(tile, insert)
                for c in range(low, high):
                    gained = survival(work[sums + u64(c)]) - survival(depths[first + u64(c)])
                    gains[cell_of(insert, row, tile.first + c)] = gained
        if not scene["measures_visibility"]:
            break
        left_out = _next_defect(tile, pixels, left_out)
