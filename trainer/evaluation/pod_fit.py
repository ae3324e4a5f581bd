"""A curve of the probability of detection, from hits and misses: logistic in the size's logarithm.

This is the hit/miss model of MIL-HDBK-1823A. The bound comes from the likelihood ratio, which,
unlike a standard error, still holds where hits and misses hardly overlap.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

from xrayfeed.protocol.layout import Array

_NINE_IN_TEN = float(special.logit(0.9))
# The handbook's: the upper end of a two-sided 95 % interval.
_BOUND_DEVIANCE = float(stats.chi2.ppf(0.95, 1))
# With fewer, the bound's confidence is far from 95 %.
FEWEST_TRIALS = 30


class Curve(NamedTuple):
    """A size is 0 if it lies below those that were tried, and infinite if above."""

    intercept: float
    slope: float
    a50_mm: float
    a90_mm: float
    a90_95_mm: float

    def chance(self, size_mm: Array) -> Array:
        return np.asarray(special.expit(self.intercept + self.slope * np.log(size_mm)))


def fit_curve(sizes_mm: Array, hits: Array) -> Curve:
    logs, hits = np.log(sizes_mm.astype(float)), hits.astype(float)
    least, most = logs.min(), logs.max()
    flat = float(special.logit(hits.mean()))
    intercept, slope, deviance = flat, 0.0, _flat_deviance(hits, hits.mean())
    if 0 < hits.mean() < 1 and most > least:
        middle = logs.mean()
        factors, fitted = _fit(hits, np.column_stack([np.ones_like(logs), logs - middle]))
        # Nothing gets harder to find by being larger.
        if factors[1] > 0:
            slope, deviance = float(factors[1]), fitted
            intercept = float(factors[0] - slope * middle)

    def log_size(logit: float) -> float:
        return (logit - intercept) / slope if slope else math.copysign(math.inf, logit - intercept)

    def beyond_bound(log_a90: float) -> float:
        offset = np.full_like(logs, _NINE_IN_TEN)
        factors, fitted = _fit(hits, (logs - log_a90)[:, None], offset=offset)
        held = fitted if factors[0] > 0 else _flat_deviance(hits, 0.9)
        return float(held - deviance - _BOUND_DEVIANCE)

    def within(log: float) -> float:
        return 0.0 if log < least else math.inf if log > most else math.exp(log)

    log_a90 = log_size(_NINE_IN_TEN)
    first = max(log_a90, least)
    if log_a90 > most or beyond_bound(most) < 0:
        bound = math.inf
    elif beyond_bound(first) >= 0:
        bound = log_a90
    else:
        bound = optimize.brentq(beyond_bound, first, most, xtol=1e-6)
    return Curve(intercept, slope, within(log_size(0)), within(log_a90), within(bound))


def _fit(hits: Array, columns: Array, offset: Array | float = 0) -> tuple[Array, float]:
    """The logistic model's likeliest factors, and its deviance."""

    def deviance(factors: Array) -> tuple[float, Array]:
        logits = columns @ factors + offset
        gradient = 2 * columns.T @ (special.expit(logits) - hits)
        return -2 * special.log_expit((2 * hits - 1) * logits).sum(), gradient

    # Where one size parts all hits from all misses, the slope grows without end, and that is right.
    found = optimize.minimize(deviance, np.zeros(columns.shape[1]), jac=True, tol=1e-8)
    return found.x, float(found.fun)


def _flat_deviance(hits: Array, chance: float) -> float:
    return float(-2 * stats.bernoulli.logpmf(hits, chance).sum())
