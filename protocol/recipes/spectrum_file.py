"""A spectrum from a text file of two columns, energy and photons."""

import re
from pathlib import Path

import numpy as np

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.schema.physics import LEAST_KEV, MAX_LINES, MOST_KEV
from xrayfeed.protocol.support.number_table import as_numbers, read_rows

_MOST_MIB = 4
# A spectrum that ends below this, and states no unit, is more likely in MeV.
_SOFTEST_KEV = 5
_KEV_PER_UNIT = {"ev": 1e-3, "kev": 1.0, "mev": 1e3}
_UNIT = re.compile(r"(?<![a-z])[km]?ev(?![a-z])")
_PER_ENERGY = re.compile(r"(/|per)[^,;\t]*?(?<![a-z])[km]?ev(?![a-z])|ev\^?[-\u2212]1")
_ENERGY = re.compile(r"energ|^[\W_]*(e|[km]?ev)(?![a-z])")
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def read_spectrum(path: Path) -> tuple[tuple[float, float], ...]:
    """Lines of keV and relative photons, by rising energy."""
    if not path.is_file():
        raise InputError(f"there is no spectrum file {path}")
    try:
        header, rows = read_rows(path, [2], "two numbers", _MOST_MIB)
        _refuse_grouped_digits(rows)
        return _lines(header[:2], as_numbers(rows))
    except ValueError as error:
        raise InputError(f"cannot read {path} as a spectrum: {error}") from None


def _refuse_grouped_digits(rows: list[list[str]]) -> None:
    for mark in ",.":
        marked = [cell for row in rows for cell in row if mark in cell]
        unmarked = [cell for _, cell in rows if mark not in cell and cell != "0"]
        if marked and unmarked and all(_GROUPED.fullmatch(cell) for cell in marked):
            raise ValueError(
                f"{marked[0]} may hold a decimal mark or a thousands separator; "
                "save the numbers without grouping, or all with the same decimals"
            )


def _lines(header: list[str], rows: list[list[float]]) -> tuple[tuple[float, float], ...]:
    if len(header) == 2 and _ENERGY.search(header[1]) and not _ENERGY.search(header[0]):
        header, rows = header[::-1], [row[::-1] for row in rows]
    unit = _UNIT.search(header[0]) if header else None
    energies, photons = np.array(sorted(rows)).T
    kev = energies * _KEV_PER_UNIT[unit[0] if unit else "kev"]
    if not np.isfinite([kev, photons]).all() or min(photons.min(), kev[0]) < 0:
        raise ValueError("it holds negative or infinite numbers; set them to 0")
    if len(steps := np.diff(kev)) and steps.min() == 0:
        raise ValueError(f"the energy {energies[steps.argmin()]:g} stands twice; keep one row")
    if len(steps) and _PER_ENERGY.search(" ".join(header[1:] or header)):
        photons = photons * np.gradient(kev)
    elif len(steps) and np.ptp(steps) > 0.1 * steps.min() and len(header) < 2:
        raise ValueError(
            "its energies are unevenly spaced, so it matters what the second column is; "
            "add the header `keV, photons` or `keV, photons per keV`"
        )
    used = (photons > 0) & (kev >= LEAST_KEV)
    if not used.any() or not (LEAST_KEV if unit else _SOFTEST_KEV) <= kev[used][-1] <= MOST_KEV:
        raise ValueError(
            f"its photons must lie from {LEAST_KEV} to {MOST_KEV} keV, and its rows run from "
            f"{kev[0]:g} to {kev[-1]:g}; head the first column with its unit, eV, keV or MeV"
        )
    kev, photons = kev[used], photons[used] / photons[used].sum()
    if len(kev) > MAX_LINES:
        firsts = np.arange(0, len(kev), -(-len(kev) // MAX_LINES))
        energy, photons = np.add.reduceat([kev * photons, photons], firsts, axis=1)
        kev = energy / photons
    return tuple((float(f"{e:.6g}"), float(f"{n:.6g}")) for e, n in zip(kev, photons, strict=True))
