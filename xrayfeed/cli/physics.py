"""The commands that show a material and a spectrum."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from xrayfeed.cli import options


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
    import math

    from xrayfeed.generator.physics.materials import known_names, resolve
    from xrayfeed.protocol.recipes.loading import parse_part
    from xrayfeed.protocol.recipes.schema.physics import Substance

    if name is None and not parts:
        known = known_names()
        lines = [
            line
            for kind, names in known.items()
            for line in (f"{kind}:", *map("  ".__add__, names))
        ]
        options.report(
            known, ["elements, such as Al, and formulas, such as CaCO3", *lines], as_json
        )
        return
    table = {
        "name": "the mixture" if name is None else name,
        "formula": name if formula else None,
        "mass_fractions": _amounts("--part", "Cu:63", parts) or None,
        "density_g_cm3": density_g_cm3,
    }
    found = resolve(parse_part(Substance, table, "the material"))
    mu_cm2_g = float(found.mu_cm2_g(kev)[0])
    mu_per_mm = found.density_g_cm3 and float(found.mu_per_mm(kev)[0])
    lines = [f"{found.name}: {found.summary} by mass", f"At {kev:g} keV: {mu_cm2_g:.4g} cm2/g"]
    if mu_per_mm:
        lines[0] += f"; {found.density_g_cm3:g} g/cm3"
        lines[1] += f", {mu_per_mm:.4g} per mm; {math.log(2) / mu_per_mm:.3g} mm halve the beam"
    else:
        other = f", or write {found.lookalike}" if found.lookalike else ""
        lines.append(f"A formula has no density; give --density-g-cm3{other}.")
    result = found._asdict() | {"kev": kev, "mu_cm2_g": mu_cm2_g, "mu_per_mm": mu_per_mm}
    options.report(result, lines, as_json)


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
    from xrayfeed.generator.physics.spectra import unfiltered
    from xrayfeed.protocol.errors import InputError
    from xrayfeed.protocol.recipes.job import with_lines
    from xrayfeed.protocol.recipes.loading import parse_part
    from xrayfeed.protocol.recipes.schema.physics import Spectrum
    from xrayfeed.protocol.support.files import refuse_existing, write_bytes

    if (kvp is None) == (file is None):
        raise InputError("give either --kvp or a spectrum's file")
    if output and output.suffix.lower() not in (".png", ".svg", ".pdf", ".csv"):
        raise InputError(f"the output should end in .png, .svg, .pdf or .csv, got {output}")
    if output and not force:
        refuse_existing(output)
    filters_mm = _amounts("--filter", "Al:4", filters)
    table: dict[str, Any] = {"kvp": kvp, "anode": anode, "anode_angle_deg": anode_angle_deg}
    table |= {"file": file and str(file), "filters_mm": filters_mm}
    source = with_lines(parse_part(Spectrum, table, "the spectrum"))
    photons = unfiltered(source, kvp or 0).behind(filters_mm)
    result = {"mean_kev": photons.mean_kev} | {
        f"hvl_{metal.lower()}_mm": photons.half_value_mm(metal) for metal in ("Al", "Cu")
    }
    behind = " and ".join(f"{mm:g} mm {name}" for name, mm in filters_mm.items()) or "no filter"
    title = f"{file.name if file else f'{kvp:g} kVp, {source.anode} anode'}, behind {behind}"
    lines = [
        f"{title}: a mean of {result['mean_kev']:.1f} keV.",
        f"Half-value layer: {result['hvl_al_mm']:.3g} mm Al, {result['hvl_cu_mm']:.3g} mm Cu.",
    ]
    if kvp and not filters_mm:
        lines.append(
            "No window or air is included; add them, as in --filter Be:1 --filter air:1000."
        )
    if output and output.suffix.lower() == ".csv":
        pairs = zip(photons.kev, photons.shares, strict=True)
        rows = (f"{kev:.6g},{share:.6g}\n" for kev, share in pairs)
        write_bytes(output, "".join(["keV,photons\n", *rows]).encode())
    elif output:
        from xrayfeed.reports.figures import draw_spectrum

        draw_spectrum(output, title, photons.kev, photons.shares)
    lines.append(f"Wrote {output}." if output else "Add -o spectrum.png for a plot.")
    options.report(result, lines, as_json)


def _amounts(option: str, example: str, given: list[str] | None) -> dict[str, float]:
    """A name that is given twice gets the sum."""
    from xrayfeed.protocol.errors import InputError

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
