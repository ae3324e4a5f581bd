"""Photons by energy: from a tube, through its filters."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from xrayfeed.generator.compute.store import stored
from xrayfeed.generator.physics.materials import Composition, resolve
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.loading import parse_part
from xrayfeed.protocol.recipes.schema.physics import Spectrum

# A voltage between two that SpekPy was asked for gets a blend of their spectra.
_VOLTAGE_STEP = 0.05


class Photons(NamedTuple):
    """The share of all photons that has each energy."""

    kev: Array
    shares: Array
    # Of all photons, for comparing one tube's voltages.
    output: float = 1

    def behind(self, filters_mm: Mapping[str, float]) -> "Photons":
        depth = sum(resolve(name).mu_per_mm(self.kev) * mm for name, mm in filters_mm.items())
        passed = self.shares * np.exp(-depth)
        if passed.sum() < 1e-30:
            raise InputError("no photon gets through the filters; thin them, or raise the voltage")
        return Photons(self.kev, passed / passed.sum(), self.output * passed.sum())

    @property
    def mean_kev(self) -> float:
        return float(self.kev @ self.shares)

    def half_value_mm(self, material: str) -> float:
        """The first half-value layer, in air kerma, as beam qualities are stated."""
        from scipy.optimize import brentq
        from spekpy.DataTables import MuEnAirData

        # xraylib's energy absorption of air is a third below NIST's at 20 keV.
        kerma = (
            self.shares
            * self.kev
            * MuEnAirData("nist_muen_air.dat").get_muen_over_rho_air(self.kev)
        )
        mu_per_mm = resolve(material).mu_per_mm(self.kev)

        def beyond_half(mm: float) -> float:
            return float(kerma @ (np.exp(-mu_per_mm * mm) - 0.5))

        return float(brentq(beyond_half, 0, 1 / mu_per_mm.min()))


def voltages(spectrum: Spectrum) -> Array:
    """The rising voltages, in kV, between which a tuple's is drawn. Lines have one, of 0."""
    if spectrum.kvp is None:
        return np.zeros(1)
    low, high = spectrum.kvp
    steps = math.ceil(math.log(high / low) / math.log1p(_VOLTAGE_STEP))
    # Whole and half kV share SpekPy's energy bins.
    inner = np.round(2 * np.geomspace(low, high, steps + 1)[1:-1]) / 2
    return np.unique([low, *inner, high])


def unfiltered(spectrum: Spectrum, kvp: float) -> Photons:
    if spectrum.lines:
        kev, photons = np.array(spectrum.lines).T
    else:
        tube = float(kvp), float(spectrum.anode_angle_deg), spectrum.anode
        kev, photons = stored("spectra", f"tube 1 {tube}".encode(), lambda: _from_spekpy(*tube))
    return Photons(kev, photons / photons.sum(), photons.sum())


def _from_spekpy(kvp: float, angle_deg: float, anode: str) -> Array:
    import spekpy  # takes over a second

    return np.array(spekpy.Spek(kvp=kvp, th=angle_deg, targ=anode, dk=0.5).get_spectrum())


def effective_kev(material: Composition, kvp: float, path_mm: float) -> float:
    """The one energy at which that path attenuates as it does in a tube's beam.

    The tube has a tungsten anode and 1 mm of aluminium, and the detector sums up energy.
    """
    beam = unfiltered(parse_part(Spectrum, {"kvp": kvp}, "the tube"), kvp).behind({"Al": 1})
    depths, weights = material.mu_per_mm(beam.kev) * path_mm, beam.shares * beam.kev
    depth = depths.min() - np.log(np.average(np.exp(depths.min() - depths), weights=weights))
    fine_kev = np.linspace(beam.kev.min(), beam.kev.max(), 2000)
    return float(fine_kev[np.abs(material.mu_per_mm(fine_kev) * path_mm - depth).argmin()])
