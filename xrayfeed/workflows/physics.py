"""A material's attenuation, and a tube's spectrum."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from xrayfeed.generator.physics.materials import known_names, resolve
from xrayfeed.generator.physics.spectra import unfiltered
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.job import with_lines
from xrayfeed.protocol.recipes.loading import parse_part, plain
from xrayfeed.protocol.recipes.schema.physics import Spectrum, Substance
from xrayfeed.protocol.support.files import refuse_outputs, write_bytes
from xrayfeed.workflows.arguments import PathLike, optional_path
from xrayfeed.workflows.pictures import Picture


@dataclass(frozen=True)
class Attenuation:
    """A material at one energy.

    Attributes:
        mass_fractions: by element.
        mu_per_mm: None for a formula, unless its density was given.
        lookalike: for a formula, the name of a known material that has a density.
    """

    name: str
    mass_fractions: dict[str, float]
    density_g_cm3: float | None
    kev: float
    mu_cm2_g: float
    mu_per_mm: float | None
    summary: str = field(repr=False)
    lookalike: str | None = field(repr=False)


@dataclass(frozen=True)
class Beam(Picture):
    """A spectrum behind its filters. A notebook shows it as a plot.

    Attributes:
        shares: of the photons, at each energy in `kev`.
        hvl_al_mm: the half-value layer in aluminium, like `hvl_cu_mm` in copper.
    """

    title: str
    kev: Array = field(repr=False)
    shares: Array = field(repr=False)
    mean_kev: float
    hvl_al_mm: float
    hvl_cu_mm: float

    def _draw(self, path: Path) -> None:
        from xrayfeed.reports.figures import draw_spectrum

        draw_spectrum(path, self.title, self.kev, self.shares)


def material_names() -> dict[str, list[str]]:
    """The names that `material` and recipes know, by their kind, besides elements and formulas."""
    return known_names()


def material(
    name: str | None = None,
    kev: float = 100,
    *,
    density_g_cm3: float | None = None,
    parts: Mapping[str, float] | None = None,
    formula: bool = False,
) -> Attenuation:
    """What a material is made of, and how it attenuates.

    Args:
        name: an element, alloy, compound or formula.
        parts: a mixture by mass, as in `{"Cu": 63, "Zn": 37}`.
        formula: the name counts atoms, as in Ni3Al.
    """
    table = {
        "name": "the mixture" if name is None else name,
        "formula": name if formula else None,
        "mass_fractions": parts or None,
        "density_g_cm3": density_g_cm3,
    }
    found = resolve(parse_part(Substance, plain(table), "the material"))
    return Attenuation(
        *found,
        kev,
        float(found.mu_cm2_g(kev)[0]),
        found.density_g_cm3 and float(found.mu_per_mm(kev)[0]),
        found.summary,
        found.lookalike,
    )


def spectrum(
    kvp: float | None = None,
    *,
    file: PathLike | None = None,
    anode: str = "W",
    anode_angle_deg: float = 12,
    filters: Mapping[str, float] | None = None,
    output: PathLike | None = None,
    force: bool = False,
) -> Beam:
    """A tube's spectrum, or your own, behind its filters.

    Args:
        file: your own spectrum, as two columns: keV and photons.
        filters: the thickness of each material in mm, as in `{"Al": 4}`.
        output: a file for a plot (.png, .svg, .pdf) or a table (.csv).
    """
    path, filters_mm = optional_path(output), dict(filters or {})
    if (kvp is None) == (file is None):
        raise InputError("give either `kvp` or a spectrum's file")
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf", ".csv"):
        raise InputError(f"the output should end in .png, .svg, .pdf or .csv, got {path}")
    refuse_outputs([path], [optional_path(file)], force)
    tube = {"kvp": kvp, "anode": anode, "anode_angle_deg": anode_angle_deg}
    table = plain({**tube, "file": file, "filters_mm": filters_mm})
    source = with_lines(parse_part(Spectrum, table, "the spectrum"))
    photons = unfiltered(source, kvp or 0).behind(filters_mm)
    behind = " and ".join(f"{mm:g} mm {name}" for name, mm in filters_mm.items()) or "no filter"
    title = f"{Path(file).name if file else f'{kvp:g} kVp, {source.anode} anode'}, behind {behind}"
    layers_mm = map(photons.half_value_mm, ("Al", "Cu"))
    beam = Beam(title, photons.kev, photons.shares, photons.mean_kev, *layers_mm)
    if path and path.suffix.lower() == ".csv":
        rows = (
            f"{kev:.6g},{share:.6g}\n" for kev, share in zip(beam.kev, beam.shares, strict=True)
        )
        write_bytes(path, "".join(["keV,photons\n", *rows]).encode())
    elif path:
        beam._draw(path)
    return beam
