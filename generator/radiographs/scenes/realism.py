"""A tuple's flaws: its filters for blur and scatter, its dose, and its detector's pattern."""

import math

from xrayfeed.generator.compute import draws
from xrayfeed.generator.compute.gaussian import REACH_SIGMAS, gaussian
from xrayfeed.generator.compute.jit import Record, entry, host
from xrayfeed.generator.compute.random_numbers import REALISM_KEY
from xrayfeed.generator.radiographs.kernels.records import BLUR, MAX_REACH, SCATTER, Drawn
from xrayfeed.generator.radiographs.scenes.views import Rig, rig_of
from xrayfeed.protocol.layout import Array

_SIGMAS_PER_WIDTH = 1 / math.sqrt(8 * math.log(2))
_SCATTER_BINS_PER_SIGMA = 3


@entry
def add_flaws(
    plan: Record, seed: int, start: int, drawn: Drawn, layouts: Array, stream: Array
) -> None:
    """With a stream of their own, flaws change nothing else of a tuple."""
    for item in range(len(layouts)):
        layout, scene, taps = layouts[item], drawn.scenes[item], drawn.taps[item]
        draws.restart(stream, seed, REALISM_KEY, start + item)
        rig = rig_of(layout)
        depth_mm = max((layout["nearest_mm"] + layout["farthest_mm"]) / 2, 1e-3 * rig.source_mm)
        layout["is_too_blurred"] = not _draw(stream, plan, rig, depth_mm, scene, taps)


@host
def _draw(
    stream: Array, plan: Record, rig: Rig, depth_mm: float, scene: Record, taps: Array
) -> bool:
    """For products at that depth. Return whether the blur is within its filters' reach."""
    magnification = rig.detector_mm / depth_mm
    spot_mm = draws.within(stream, plan["focal_spot_mm"]) * _SIGMAS_PER_WIDTH * (magnification - 1)
    sigma_mm = math.hypot(spot_mm, draws.within(stream, plan["detector_blur_mm"]))
    # What a row spans on the detector. Over a belt, `row_mm` is at the product.
    row_mm = rig.row_mm if rig.cone else rig.row_mm * magnification
    moved = draws.within(stream, plan["motion_blur_mm"]) * magnification / row_mm
    across, down = sigma_mm / rig.column_mm, sigma_mm / row_mm
    fits = max(REACH_SIGMAS * across, REACH_SIGMAS * down + moved / 2 + 2) <= MAX_REACH
    share = 1.0 if fits else (MAX_REACH - 2) / (REACH_SIGMAS * max(across, down) + moved / 2)
    scene["reach"][BLUR] = gaussian(taps[BLUR], share * across)
    reach = gaussian(taps[BLUR + 1], share * down)
    scene["reach"][BLUR + 1] = _moved(taps[BLUR + 1], reach, share * moved, taps[SCATTER])

    scene["scatter_fraction"] = draws.within(stream, plan["scatter_fraction"])
    width = draws.within(stream, plan["scatter_width_mm"]) / rig.column_mm
    # A line scanner's slit takes away what is scattered along the belt.
    for axis, sigma in enumerate((width, width * rig.cone)):
        side = scene["scatter_bin"][axis] = max(int(min(sigma / _SCATTER_BINS_PER_SIGMA, 2**13)), 1)
        # Binning, and interpolating between bins, blur too.
        rest = math.sqrt(sigma**2 - (side**2 - 1) / 4) / side
        scene["reach"][SCATTER + axis] = gaussian(taps[SCATTER + axis], min(rest, 6.0))

    scene["dose_drift"] = draws.within(stream, plan["dose_drift"])
    scene["gain_error"] = draws.within(stream, plan["gain_error"])
    scene["dead_pixel_share"] = draws.within(stream, plan["dead_pixel_share"])
    scene["gain_key"] = draws.next_bits(stream)
    return fits


@host
def _moved(taps: Array, reach: int, pixels: float, spare: Array) -> int:
    """Smear the taps evenly over that many pixels, whose variance is a twelfth of their square."""
    if pixels == 0:
        return reach
    # Whole taps, and one at each end whose weight makes the variance right.
    inner, variance = int((math.sqrt(1 + pixels**2) - 1) / 2), pixels**2 / 12
    count = 2 * inner + 1
    end = count * (variance - inner * (inner + 1) / 3) / (2 * ((inner + 1) ** 2 - variance))
    for tap in range(2 * reach + 1):
        spare[tap] = taps[tap]
    for tap in range(2 * reach + count + 2):
        total = 0.0
        for shift in range(max(tap - 2 * reach, 0), min(tap + 1, count + 2)):
            total += spare[tap - shift] * (1.0 if 0 < shift <= count else end)
        taps[tap] = total / (count + 2 * end)
    return reach + inner + 1
