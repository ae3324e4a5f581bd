"""A spectrum of hundreds of energies, reduced to a few that give the same transmission.

Nodes are added until the error is within bounds on a sample of the paths that rays can take, and
then dropped while it stays so. Each material's own curve counts, so a K-edge gets its nodes.
"""

from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xrayfeed.generator.compute.store import stored
from xrayfeed.generator.physics.photons import MAX_NODES
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array

# An energy with less of every sum on every path is no candidate.
_NEGLIGIBLE = 1e-8
_PATHS_PER_MIX = 16
_RANDOM_MIXES = 24
_MOST_ADDITIONS, _MOVES_PER_NODE = 1000, 6
# Keeps rounding from favouring an energy that the chosen ones already stand for.
_DAMPING = 1e-9
# Paths end where even the most penetrating energy is down to e^-35: nothing is measured beyond.
_DEEPEST = 35


def reduce_spectra(
    weights: Array, tolerances: Array, mu_per_mm: Array, longest_mm: float, filter_depths: Array
) -> tuple[Array, Array]:
    """The indices of a few energies, and non-negative weights for them in place of `weights`.

    Args:
        weights: (sums, energy). Each row is a sum over energy to be kept.
        tolerances: the relative error allowed in each sum.
        mu_per_mm: (material, energy). A path is any mix of them, of up to `longest_mm`.
        filter_depths: (filter, energy). A path also crosses from none to all of each.
    """
    given = weights, tolerances, mu_per_mm, np.array(longest_mm), filter_depths
    key = Path(__file__).read_bytes() + b"".join(each.tobytes() for each in given)
    table = stored("spectra", key, lambda: _reduce(weights, tolerances, _survival(*given[2:])))
    return table[0].astype(int), table[1:]


def _survival(mu_per_mm: Array, longest_mm: Array, filter_depths: Array) -> Array:
    """(path, energy): the share of photons that gets through."""
    random, materials = np.random.RandomState(0), len(mu_per_mm)
    mixes = [*np.eye(materials), *random.dirichlet([0.5] * materials, _RANDOM_MIXES)]
    depths = []
    for mixed in np.array(mixes) @ mu_per_mm:
        most_mm = min(longest_mm, _DEEPEST / mixed.min())
        # Dense at the thin end, where soft photons die out.
        steps = np.arange(1, _PATHS_PER_MIX) + random.uniform(-1, 0, _PATHS_PER_MIX - 1)
        shares = [0, *(steps / (_PATHS_PER_MIX - 1)) ** 3, 1]
        depths.append(np.outer(shares, most_mm * mixed))
    depth = np.concatenate(depths)
    filters = random.uniform(-0.5, 1.5, (len(depth), len(filter_depths))).clip(0, 1)
    return np.asarray(np.exp(-depth - filters @ filter_depths))


class _Fit(NamedTuple):
    """Weights (sum, node) for the chosen energies, with errors in units of the tolerances."""

    chosen: list[int]
    weights: Array
    squares: float
    worst: float


def _reduce(weights: Array, tolerances: Array, survival: Array) -> Array:
    sums = np.maximum(weights @ survival.T, 1e-100)
    # A sum is met where its matrix, times the nodes' weights, is 1 on every path.
    matrices = survival / sums[:, :, None]
    candidates = np.flatnonzero((weights * matrices.max(axis=1)).max(axis=0) > _NEGLIGIBLE)
    scales = np.maximum(np.linalg.norm(matrices[..., candidates], axis=1), 1e-100)
    matrices = matrices[..., candidates] / scales[:, None]
    fit = _Fit([], np.empty((len(weights), 0)), np.inf, np.inf)
    # Not on to an exact fit, among whose many forms rounding would choose, unlike on each machine.
    for _ in range(_MOST_ADDITIONS):
        if fit.worst > 0.5:
            fit = _grown(matrices, tolerances, fit)
    while len(fit.chosen) > 1 and (fewer := _shrunk(matrices, tolerances, fit)).worst <= 1:
        fit = fewer
    if len(fit.chosen) > MAX_NODES or fit.worst > 1:
        raise InputError(
            f"{MAX_NODES} energies cannot stand for this spectrum over all of these materials; "
            "add a filter against soft photons, such as filters_mm = { Al = 0.5 }"
        )
    table = np.vstack([candidates[fit.chosen], fit.weights / scales[:, fit.chosen]])
    return table[:, np.argsort(-table[0])]


def _shrunk(matrices: Array, tolerances: Array, fit: _Fit) -> _Fit:
    """Without the node that is missed least; the others move up, if that is needed."""
    squares = attrgetter("squares")
    fit = min((_without(matrices, tolerances, fit, node) for node in fit.chosen), key=squares)
    for node in range(_MOVES_PER_NODE * len(fit.chosen)):
        if fit.worst > 1 and len(fit.chosen) > 1:
            rest = _without(matrices, tolerances, fit, sorted(fit.chosen)[node % len(fit.chosen)])
            fit = min(fit, _grown(matrices, tolerances, rest), key=squares)
    return fit


def _without(matrices: Array, tolerances: Array, fit: _Fit, node: int) -> _Fit:
    return _fit(matrices, tolerances, [other for other in fit.chosen if other != node])


def _fit(matrices: Array, tolerances: Array, chosen: list[int]) -> _Fit:
    from scipy.optimize import nnls

    picked = matrices[..., chosen]
    weights = np.array([nnls(each, np.ones(len(each)), maxiter=10**5)[0] for each in picked])
    errors = ((picked * weights[:, None]).sum(axis=2) - 1) / tolerances[:, None]
    used = np.flatnonzero(weights.any(axis=0))
    return _Fit([chosen[n] for n in used], weights[:, used], (errors**2).sum(), abs(errors).max())


def _grown(matrices: Array, tolerances: Array, fit: _Fit) -> _Fit:
    """With the energy that, at a positive weight, lowers the squared error most."""
    gains = np.zeros(matrices.shape[2])
    for matrix, weights, tolerance in zip(matrices, fit.weights, tolerances, strict=True):
        basis = np.linalg.qr(matrix[:, fit.chosen][:, weights > 0]).Q
        known = basis.T @ matrix
        wanted = (1 - basis @ basis.sum(axis=0)) @ matrix
        gains += (wanted.clip(0) / tolerance) ** 2 / (1 + _DAMPING - (known**2).sum(axis=0))
    gains[fit.chosen] = -1
    return _fit(matrices, tolerances, list(dict.fromkeys([*fit.chosen, int(gains.argmax())])))
