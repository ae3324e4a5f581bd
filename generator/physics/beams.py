"""Each tuple's BEAM for each channel: its spectrum as the detector weighs it, and its noise."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from xrayfeed.generator.compute.random_numbers import BEAM_KEY, DRIFT_KEY, random_table, spread
from xrayfeed.generator.physics.blur import kept_variance
from xrayfeed.generator.physics.materials import Composition, resolve
from xrayfeed.generator.physics.nodes import reduce_spectra
from xrayfeed.generator.physics.photons import BEAM
from xrayfeed.generator.physics.spectra import unfiltered, voltages
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.common import BaseRecipe
from xrayfeed.protocol.recipes.schema.physics import Detector, Spectrum
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe
from xrayfeed.protocol.recipes.schema.values import Span
from xrayfeed.protocol.support.progress import tracked

# Of the mean and the variance. Half of what is promised, since only a sample of paths is checked.
_TOLERANCES = 5e-4, 2.5e-3
_NO_LIMIT = 1e30


class _Channel(NamedTuple):
    """The nodes of each step from one voltage to the next. Unused ones have weights of 0."""

    scan: int
    voltages: Array
    nodes: Array  # (step)
    kev: Array  # (step, node)
    # What one photon at the detector's face adds: (step, signal or variance, voltage, node).
    weights: Array
    filter_depths: Array  # (step, filter, node), from the thinnest to the thickest
    log_outputs: Array  # (voltage): of the open beam's signal, at one tube current

    @property
    def filters(self) -> int:
        """How many have a thickness that is drawn."""
        return int(self.filter_depths.shape[1])


class SingleEnergy:
    """The beam of a recipe with no spectra. A tuple's own attenuation scales its paths.

    `hardening` is each model's (node, share and factor), of which unused ones are 0.
    """

    def __init__(self, recipe: RadiographRecipe, hardening: Array) -> None:
        # One more node is the single energy that a thin sample cannot tell from the beam.
        self._shares, self._factors = np.pad(hardening, [(0, 0), (0, 1), (0, 0)]).transpose(2, 0, 1)
        self._plain = np.array([np.flatnonzero(shares)[-1] + 1 for shares in self._shares])
        self._factors[np.arange(len(hardening)), self._plain] = hardening.prod(axis=2).sum(axis=1)
        self._hardening_scale = recipe.object.hardening_scale
        noise = recipe.noise
        self._open_beam_count = noise.open_beam_count if noise else (0, 0)
        self._blank = beam = np.zeros((1, 1), BEAM)
        self._counts_per_photon = 1.0
        if noise:
            # The recipe gives the noise that is measured, so there is more of it before the blur.
            kept = kept_variance(noise.blur_pixels, recipe.image_size)
            self._counts_per_photon /= noise.photons_per_count * kept
            beam["sigma_count"], beam["noisy_flat"] = (
                noise.sigma_count / kept**0.5,
                noise.noisy_flat,
            )
            beam["has_noise"] = recipe.detector.noise
            beam["full_scale_count"] = noise.full_scale_count or _NO_LIMIT

    def tables(self, substances: Array) -> Array:
        """All labels are one material."""
        return np.asarray(self._factors[..., None], np.float32)

    def sample(self, seed: int, start: int, models: Array) -> Array:
        beams = self._blank.repeat(len(models), axis=0)
        bits = random_table(seed, BEAM_KEY, start, len(models), 3)
        beams["noise_key"] = bits[:, :1]
        beams["open_beam_count"] = spread(bits[:, 1:2], self._open_beam_count)
        plain = self._plain[models]
        scale = np.where(plain > 1, spread(bits[:, 2], self._hardening_scale), 1)
        shares = self._shares[models] * scale[:, None]
        shares[np.arange(len(models)), plain] = 1 - scale
        beams["nodes"][:, 0] = plain + (scale != 1)
        beams["signal"][:, 0, : shares.shape[1]] = shares
        beams["counts_per_photon"][:, 0, : shares.shape[1]] = shares * self._counts_per_photon
        return beams


class Spectral:
    """The beams of a recipe's spectra, for rays of up to `longest_mm` through these materials."""

    def __init__(
        self,
        recipe: BaseRecipe,
        materials: list[Composition],
        longest_mm: float,
        voltage_drift: Span = (0, 0),
    ) -> None:
        self._spectra, self._detector, self._drift = recipe.spectra, recipe.detector, voltage_drift
        self._channels = [
            channel
            for scan, spectrum in enumerate(each.drifted(voltage_drift) for each in recipe.spectra)
            for channel in _channels(scan, spectrum, self._detector, materials, longest_mm)
        ]
        kev = np.concatenate([channel.kev.ravel() for channel in self._channels])
        self.mu_per_mm = np.array([m.mu_per_mm(kev) for m in materials], np.float32).T.copy()
        # If nothing is drawn from a range, all tuples have these beams but for their noise.
        self._steady: Array | None = None
        spans = [voltage_drift]
        for each in recipe.spectra:
            spans += [each.kvp or (0, 0), each.photons, *each.filters_mm.values()]
        if all(low == high for low, high in spans):
            self._steady = self.sample(0, 0, 1)

    def tables(self, substances: Array) -> Array:
        """(model, node, label - 1), from each model's materials."""
        return np.ascontiguousarray([self.mu_per_mm[..., each] for each in substances])

    def sample(self, seed: int, start: int, count: int) -> Array:
        # The bins of one scan share its voltage, filters and dose.
        layers = self._detector.channels
        bits = [
            random_table(seed, BEAM_KEY + each.scan, start, count, 2 + layers + each.filters)
            for each in self._channels
        ]
        if self._steady is None:
            drift = spread(random_table(seed, DRIFT_KEY, start, count, 1)[:, 0], self._drift)
            beams = self._beams(bits, drift)
        else:
            beams = self._steady.repeat(count, axis=0)
        for number, own in enumerate(bits):
            beams["noise_key"][:, number] = own[:, 2 + number % layers]
        return beams

    def _beams(self, bits: list[Array], drift: Array) -> Array:
        beams, first_node = np.zeros((len(drift), len(self._channels)), BEAM), 0
        for number, channel in enumerate(self._channels):
            self._fill(beams[:, number], channel, first_node, bits[number], drift)
            first_node += channel.kev.size
        return beams

    def _fill(
        self, beams: Array, channel: _Channel, first_node: int, bits: Array, drift: Array
    ) -> None:
        spectrum, detector = self._spectra[channel.scan], self._detector
        steps, nodes = channel.kev.shape
        flat_kvp = spread(bits[:, 0], spectrum.kvp or (0, 0))
        kvp = flat_kvp * (1 + drift)
        if any(self._drift):
            now, then = np.interp([kvp, flat_kvp], channel.voltages, channel.log_outputs)
            beams["drift"] = np.expm1(now - then)
        place = np.interp(kvp, channel.voltages, np.arange(len(channel.voltages)))
        step = np.minimum(place.astype(int), steps - 1)
        blend, weights = (place - step)[:, None, None], channel.weights[step]
        extra = spread(bits[:, 2 + detector.channels :, None], (0, 1))
        passed = np.exp(-(extra * channel.filter_depths[step]).sum(axis=1))
        blended = weights[:, :, 0] * (1 - blend) + weights[:, :, -1] * blend
        signal, variance = passed * blended[:, 0], passed * blended[:, -1]
        total = signal.sum(axis=1, keepdims=True)
        open_signal = spread(bits[:, 1:2], spectrum.photons) * total
        if detector.bins_kev:
            open_count, beams["full_scale_count"] = open_signal, _NO_LIMIT
        else:
            beams["full_scale_count"] = full_scale = 2**detector.bits - 1
            beams["sigma_count"] = detector.dark_noise_count
            open_count = np.full_like(total, detector.open_beam_share * full_scale)
        beams["first_node"], beams["nodes"] = first_node + step * nodes, channel.nodes[step]
        beams["scan"], beams["whole_counts"] = channel.scan, True
        beams["signal"][:, :nodes] = signal / total
        beams["counts_per_photon"][:, :nodes] = variance / total * open_count / open_signal
        beams["open_beam_count"], beams["has_noise"] = open_count[:, 0], detector.noise
        beams["kvp"] = kvp


def _reduce_steps(sums: Array, *paths: Any) -> tuple[Array, Array, Array]:
    """For (sum, voltage, energy): each step's number of nodes, their indices and their weights."""
    count, steps = max(sums.shape[1] - 1, 1), []
    # A wide span of voltages keeps the user waiting.
    for first in tracked(range(count), count, "Preparing spectra") if count > 8 else range(count):
        ends = sums[:, first : first + 2]
        tolerances = np.repeat(_TOLERANCES[: len(ends)], ends.shape[1])
        steps.append(reduce_spectra(ends.reshape(len(tolerances), -1), tolerances, *paths))
    counts = np.array([len(nodes) for nodes, _ in steps])
    indices = np.zeros((count, counts.max()), int)
    table = np.zeros((count, len(tolerances), counts.max()))
    for step, (nodes, weights) in enumerate(steps):
        indices[step, : len(nodes)], table[step, :, : len(nodes)] = nodes, weights
    return counts, indices, table.reshape(count, *ends.shape[:2], -1)


def _channels(
    scan: int,
    spectrum: Spectrum,
    detector: Detector,
    materials: list[Composition],
    longest_mm: float,
) -> list[_Channel]:
    kvps = voltages(spectrum)
    middle_mm = {name: sum(span) / 2 for name, span in spectrum.filters_mm.items()}
    tubes = [unfiltered(spectrum, kvp).behind(middle_mm) for kvp in kvps]
    kev = np.unique(np.concatenate([tube.kev for tube in tubes]))
    shares = np.array([np.bincount(kev.searchsorted(t.kev), t.shares, len(kev)) for t in tubes])
    # `photons` holds behind the middle thickness, and weights are kept for the thinnest.
    spans = {name: high - low for name, (low, high) in spectrum.filters_mm.items() if high > low}
    depths = np.reshape([resolve(n).mu_per_mm(kev) * mm for n, mm in spans.items()], (-1, len(kev)))
    half_depth = np.minimum(depths.sum(axis=0) / 2, 600)
    shares *= np.exp(half_depth)
    sensor_depth = resolve(detector.scintillator).mu_per_mm(kev) * detector.thickness_mm
    absorbed = shares * -np.expm1(-sensor_depth)
    mu_per_mm = np.array([material.mu_per_mm(kev) for material in materials])

    def channel(*sums: Array) -> _Channel:
        counts, nodes, weights = _reduce_steps(np.array(sums), mu_per_mm, longest_mm, depths)
        outputs = sums[0] @ np.exp(-half_depth) * [tube.output for tube in tubes]
        at_nodes = kev[nodes], weights, depths[:, nodes].swapaxes(0, 1)
        return _Channel(scan, kvps, counts, *at_nodes, np.log(outputs))

    if back := detector.back:
        between = sum(resolve(name).mu_per_mm(kev) * mm for name, mm in back.filters_mm.items())
        stopped = -np.expm1(-resolve(back.scintillator).mu_per_mm(kev) * back.thickness_mm)
        behind = shares * np.exp(-sensor_depth - between) * stopped
        if behind.sum(axis=1).min() < 1e-15:
            raise InputError(
                f"detector.back: no photon of spectra[{scan}] reaches it; thin the front layer or "
                "the filters between"
            )
        return [channel(layer * kev, layer * kev**2) for layer in (absorbed, behind)]
    if not detector.bins_kev:
        return [channel(absorbed * kev, absorbed * kev**2)]
    channels = []
    for low, high in pairwise(detector.bins_kev):
        counted = absorbed * ((kev >= low) & (kev < high))
        if counted.sum(axis=1).min() < 1e-15:
            raise InputError(
                f"detector.bins_kev: spectra[{scan}] has no photons from {low:g} to {high:g} keV; "
                "move or drop that bin"
            )
        channels.append(channel(counted))
    return channels
