"""What a material is made of, and how it attenuates, from xraylib."""

import difflib
import re
from collections import Counter
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import xraylib
import xraylib_np

from xrayfeed.generator.physics.names import ALIASES, ALLOYS, PLASTICS, ROCKS, Alloy
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.physics import LEAST_KEV, MOST_KEV, Substance, whole
from xrayfeed.protocol.recipes.schema.values import shown

_LAST_ELEMENT = 98
# A compound has one of these; a name made of other elements is taken for an alloy's.
_ANIONS = {"H", "C", "N", "O", "F", "S", "Cl", "As", "Se", "Br", "Te", "I"}
_MOST_METAL_ATOMS, _MOST_ATOMS = 12, 199


class Composition(NamedTuple):
    name: str
    mass_fractions: dict[str, float]
    density_g_cm3: float | None

    def mu_cm2_g(self, kev: Any) -> Array:
        """Total attenuation, with coherent scattering."""
        kev = np.array(kev, float, ndmin=1)
        # xraylib_np gives 0 for an energy outside its tables.
        if len(outside := kev[~((kev >= LEAST_KEV) & (kev <= MOST_KEV))]):
            raise InputError(f"energies must be from {LEAST_KEV} to {MOST_KEV} keV: {outside[0]:g}")
        numbers = np.array([xraylib.SymbolToAtomicNumber(each) for each in self.mass_fractions])
        shares = np.array(list(self.mass_fractions.values()))
        return np.asarray((shares[:, None] * xraylib_np.CS_Total(numbers, kev)).sum(axis=0))

    def mu_per_mm(self, kev: Any) -> Array:
        return self.mu_cm2_g(kev) * self.density() / 10

    def density(self) -> float:
        if self.density_g_cm3 is None:
            raise InputError(
                f"{self.name} is {self.summary} by mass, and has no density: name a known "
                "material or, in a table, give density_g_cm3"
                + (f", or write {meant}" if (meant := self.lookalike) else "")
            )
        return self.density_g_cm3

    @property
    def summary(self) -> str:
        return ", ".join(f"{100 * x:.4g} % {symbol}" for symbol, x in self.mass_fractions.items())

    @property
    def lookalike(self) -> str | None:
        """The element that a formula such as CO may have been meant as."""
        symbol = self.name.title()
        mistakable = symbol != self.name and symbol in _symbols() and len(self.mass_fractions) > 1
        return f"{symbol} for the element" if mistakable else None


def resolve(substance: Substance | str) -> Composition:
    if isinstance(substance, str):
        return _named(substance.strip())
    if parts := substance.mass_fractions:
        fractions: Counter[str] = Counter()
        for name, share in zip(parts, whole(list(parts.values())), strict=True):
            fractions.update({z: share * x for z, x in resolve(name).mass_fractions.items()})
        found = Composition(substance.name, dict(+fractions), None)
    elif substance.formula:
        if not (parsed := _parse(substance.formula)):
            raise InputError(f"{shown(substance.formula)} is no formula; write it as in Ca(OH)2")
        found = Composition(substance.name, _fractions(parsed), None)
    else:
        found = resolve(substance.name)
        if (
            substance.density_g_cm3
            and not found.density_g_cm3
            and re.fullmatch("[A-Z]+", found.name)
        ):
            raise InputError(
                f"{found.name} may be an abbreviation, or a formula of {found.summary}; give it as "
                f"formula if it is that, or write {found.lookalike or 'its own formula'}"
            )
    return found._replace(density_g_cm3=substance.density_g_cm3 or found.density_g_cm3)


def known_names() -> dict[str, list[str]]:
    return {
        "alloys": [", ".join(alloy.names) for alloy in ALLOYS],
        "rocks": [", ".join(rock.names) for rock in ROCKS],
        "plastics": list(PLASTICS),
        "compounds": [
            "; ".join((name, *ALIASES.get(name, ()))) for name in xraylib.GetCompoundDataNISTList()
        ],
    }


def _named(name: str) -> Composition:
    known = _catalogue().get(_key(name))
    parsed = _parse(name)
    # In a symbol or a short formula, letter case matters: CO is not Co, and CSi is not CsI.
    other_formula = parsed and parsed["nElements"] > 1 and not isinstance(known, Alloy)
    if known and other_formula and name not in ALIASES.get(known, ()):
        known = known if name.isupper() and len(name) > 2 else None
    if isinstance(known, Alloy):
        percent = {known.base: 100 - sum(known.percent.values()), **known.percent}
        fractions = {symbol: share / 100 for symbol, share in percent.items()}
        return Composition(known.names[0], fractions, known.density_g_cm3)
    if known in _symbols():
        return Composition(known, {known: 1.0}, xraylib.ElementDensity(_symbols()[known]))
    if known in PLASTICS:
        return Composition(known, _fractions(_parse(PLASTICS[known][0])), PLASTICS[known][1])
    if known:
        compound = xraylib.GetCompoundDataNISTByName(known)
        return Composition(known, _fractions(compound), compound["density"])
    if parsed and _is_compound(parsed):
        return Composition(name, _fractions(parsed), None)
    if parsed:
        raise InputError(
            f"{name} looks like an alloy's name, and is not a known one: give its mass_fractions "
            "and density_g_cm3. If its numbers count atoms, give it as formula"
        )
    words = [key for key in _catalogue() if len(key) > 3]
    close = difflib.get_close_matches(_key(name), words, n=1, cutoff=0.75)
    meant = _catalogue()[close[0]] if close else None
    meant = meant.names[0] if isinstance(meant, Alloy) else meant
    hint = f"did you mean {shown(meant)}? " * bool(close)
    raise InputError(
        f"unknown material {shown(name)}; {hint}`xrayfeed material` lists the names. "
        "For another, give its formula, in the right letter case, or its mass_fractions"
    )


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())


@cache
def _symbols() -> dict[str, int]:
    return {xraylib.AtomicNumberToSymbol(z): z for z in range(1, _LAST_ELEMENT + 1)}


@cache
def _catalogue() -> dict[str, Any]:
    names = [*_symbols(), *PLASTICS, *xraylib.GetCompoundDataNISTList()]
    return (
        {_key(name): name for name in names}
        | {_key(alias): name for name, aliases in ALIASES.items() for alias in aliases}
        | {_key(name): alloy for alloy in ALLOYS + ROCKS for name in alloy.names}
    )


def _parse(formula: str) -> Any:
    try:
        parsed = xraylib.CompoundParser(formula)
    except ValueError:
        return None
    return parsed if max(parsed["Elements"]) <= _LAST_ELEMENT else None


def _is_compound(parsed: Any) -> bool:
    atoms = dict(zip(_fractions(parsed), parsed["nAtoms"], strict=True))
    few = all(n <= (_MOST_ATOMS if z in _ANIONS else _MOST_METAL_ATOMS) for z, n in atoms.items())
    return few and len(atoms) > 1 and bool(_ANIONS & set(atoms))


def _fractions(compound: Any) -> dict[str, float]:
    symbols = map(xraylib.AtomicNumberToSymbol, compound["Elements"])
    return dict(zip(symbols, compound["massFractions"], strict=True))
