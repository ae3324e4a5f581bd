"""The commands that show a material and a spectrum."""

import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import xrayfeed
from xrayfeed.cli import options
from xrayfeed.protocol.errors import InputError


def material(
    name: Annotated[
        str | None, Argument(help="An element, alloy, compound or formula; none lists the names.")
    ] = None,
    kev: Annotated[float, Option(help="The photons' energy.")] = 100,
    density_g_cm3: Annotated[float | None, Option(help="In place of the known one.")] = None,
    parts: Annotated[
        list[str] | None,
        Option(
            "--part", metavar="NAME:SHARE", help="Mix by mass, as in --part Cu:63 --part Zn:37."
        ),
    ] = None,
    formula: Annotated[
        bool, Option("--formula", help="The name counts atoms, as in Ni3Al.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Show what a material is made of, and how it attenuates."""
    if name is None and not parts:
        known = xrayfeed.material_names()
        lines = [
            line
            for kind, names in known.items()
            for line in (f"{kind}:", *map("  ".__add__, names))
        ]
        options.report(
            known, ["elements, such as Al, and formulas, such as CaCO3", *lines], as_json
        )
        return
    mixture = _amounts("--part", "Cu:63", parts)
    found = xrayfeed.material(
        name, kev, density_g_cm3=density_g_cm3, parts=mixture, formula=formula
    )
    lines = [
        f"{found.name}: {found.summary} by mass",
        f"At {kev:g} keV: {found.mu_cm2_g:.4g} cm2/g",
    ]
    if mu_per_mm := found.mu_per_mm:
        lines[0] += f"; {found.density_g_cm3:g} g/cm3"
        lines[1] += f", {mu_per_mm:.4g} per mm; {math.log(2) / mu_per_mm:.3g} mm halve the beam"
    else:
        other = f", or write {found.lookalike}" if found.lookalike else ""
        lines.append(f"A formula has no density; give --density-g-cm3{other}.")
    options.report(options.shown_fields(found), lines, as_json)


def spectrum(
    file: Annotated[
        Path | None, Argument(help="Your own spectrum: two columns, keV and photons.")
    ] = None,
    kvp: Annotated[float | None, Option(help="The tube's voltage, from 10 to 500.")] = None,
    anode: Annotated[str, Option(help="W; or, up to 50 kVp, Mo, Rh, Ag, Au, Cr or Cu.")] = "W",
    anode_angle_deg: Annotated[float, Option(help="Between the beam and the anode's face.")] = 12,
    filters: Annotated[
        list[str] | None,
        Option("--filter", metavar="MATERIAL:MM", help="Such as Al:4 or air:950. May be repeated."),
    ] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", help="A plot (.png, .svg, .pdf) or a table (.csv).")
    ] = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Show a tube's spectrum, or your own, behind its filters."""
    filters_mm = _amounts("--filter", "Al:4", filters)
    beam = xrayfeed.spectrum(
        kvp,
        filters=filters_mm,
        file=file,
        anode=anode,
        anode_angle_deg=anode_angle_deg,
        output=output,
        force=force,
    )
    lines = [
        f"{beam.title}: a mean of {beam.mean_kev:.1f} keV.",
        f"Half-value layer: {beam.hvl_al_mm:.3g} mm Al, {beam.hvl_cu_mm:.3g} mm Cu.",
    ]
    if kvp and not filters_mm:
        lines.append(
            "No window or air is included; add them, as in --filter Be:1 --filter air:1000."
        )
    lines.append(f"Wrote {output}." if output else "Add -o spectrum.png for a plot.")
    options.report(
        {key: getattr(beam, key) for key in ("mean_kev", "hvl_al_mm", "hvl_cu_mm")}, lines, as_json
    )


def _amounts(option: str, example: str, given: list[str] | None) -> dict[str, float]:
    """A name that is given twice gets the sum."""
    amounts: dict[str, float] = {}
    for each in given or ():
        name, _, text = each.replace("=", ":").rpartition(":")
        try:
            amount = float(text.lower().removesuffix("mm").removesuffix("%"))
        except ValueError:
            amount = -1
        if not (name.strip() and amount >= 0):
            raise InputError(f"{option} takes a material and a number, as in {example}; got {each}")
        amounts[name.strip()] = amounts.get(name.strip(), 0) + amount
    return amounts
