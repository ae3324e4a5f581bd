"""From a ray's path through each material to the signal that gets through, at a few energies."""

import numpy as np

from xrayfeed.generator.compute.jit import f32, shared, u64
from xrayfeed.protocol.layout import Array

MAX_NODES = 48

# One channel of one tuple. With s the share of photons that survives at each node, a pixel's mean
# reading is open_beam_count sum(signal s). Its variance has counts_per_photon in place of signal.
BEAM = np.dtype(
    [
        ("noise_key", "u8"),
        # Its rows of the table of attenuation by node and material.
        ("first_node", "u4"),
        ("nodes", "u4"),
        ("scan", "u4"),
        ("signal", "f4", MAX_NODES),
        ("counts_per_photon", "f4", MAX_NODES),
        # It is 0 if the recipe names no dose. Visibility goes by it, also with the noise left out.
        ("open_beam_count", "f4"),
        ("sigma_count", "f4"),
        ("full_scale_count", "f4"),
        # How much brighter the open beam is than in the flat field, by a drift of the voltage.
        ("drift", "f4"),
        ("kvp", "f4"),
        ("has_noise", "u2"),
        ("noisy_flat", "u2"),
        ("whole_counts", "u2"),
    ],
    align=True,
)


def noiseless(beams: Array) -> Array:
    quiet = beams.copy()
    quiet["has_noise"] = False
    return quiet


@shared
def optical_depth(mu_per_mm: Array, paths_mm: Array, materials: int) -> float:
    """Of one ray, at one node."""
    depth = f32(0)
    for material in range(materials):
        depth += mu_per_mm[u64(material)] * paths_mm[u64(material)]
    return depth
