"""The paper's photon pipeline, bin by bin, straight from SpekPy and xraylib."""

from functools import cache

import numpy as np
import xraylib


def mu_per_mm(fractions, density_g_cm3, kev):
    rows = [
        [share * xraylib.CS_Total_CP(part, float(e)) for e in kev]
        for part, share in fractions.items()
    ]
    return np.sum(rows, axis=0) * density_g_cm3 / 10


def element(symbol, kev):
    return mu_per_mm({symbol: 1}, xraylib.ElementDensity(xraylib.SymbolToAtomicNumber(symbol)), kev)


@cache
def _tube(kvp):
    import spekpy

    return spekpy.Spek(kvp=kvp, th=12).get_spectrum()


def absorbed(kvp, filters_mm, photons=1.0, csi_mm=0.4):
    """Energies, and how many of the open beam's photons the scintillator stops at each."""
    kev, fluence = _tube(kvp)
    fluence = fluence * np.exp(-sum(element(name, kev) * mm for name, mm in filters_mm.items()))
    stopped = 1 - np.exp(-mu_per_mm({"CsI": 1}, 4.51, kev) * csi_mm)
    return kev, photons * fluence / fluence.sum() * stopped


def readings(kev, photons, depth, count, open_beam_count, dark_noise_count):
    """A Poisson draw for each energy bin of each pixel, integrated and digitised."""
    random = np.random.default_rng(0)
    energy = random.poisson(photons * np.exp(-depth), (count, len(kev))) @ kev
    signal = energy * open_beam_count / (photons @ kev)
    return np.round(signal + random.normal(0, dark_noise_count, count))
