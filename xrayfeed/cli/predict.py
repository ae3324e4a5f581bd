"""The command that runs a trained network on a user's own images."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from typer import Argument, Option

import xrayfeed
from xrayfeed.cli import options
from xrayfeed.cli.reading import RADIOGRAPHS, Reading, remark_lines, with_reading
from xrayfeed.reports.text import table


@with_reading(RADIOGRAPHS)
def predict(
    run: options.RunPath,
    files: Annotated[
        list[Path],
        Argument(
            help="Radiographs: files or folders. Tomograms: a slice or volume for each channel, "
            "low energy first."
        ),
    ],
    output: Annotated[
        Path | None, Option("-o", "--output", help="A folder; by default predictions or fractions.")
    ] = None,
    network: options.OwnNetwork = None,
    overlays: Annotated[bool, Option(help="Radiographs: write a picture of each.")] = True,
    scale: Annotated[float, Option(help="Tomograms: turns values into 1/mm; 0.1 for 1/cm.")] = 1,
    offsets: Annotated[
        list[float] | None,
        Option("--offset", help="Tomograms: what air reads, if not 0. Once, or for each channel."),
    ] = None,
    pixel_mm: Annotated[
        float | None, Option(min=1e-6, help="Tomograms: to check the size against training's.")
    ] = None,
    check: Annotated[bool, Option(help="Refuse input that is unlike what training saw.")] = True,
    device: options.NetworkDevice = "auto",
    force: options.Force = False,
    as_json: options.AsJson = False,
    *,
    reading: Reading,
) -> None:
    """Run a network on real radiographs, or on reconstructed dual-energy slices."""
    from xrayfeed.protocol.runs import checkpoint_of
    from xrayfeed.trainer.checkpoints import read_header

    folder = output or Path(
        "fractions" if "phantom" in read_header(checkpoint_of(run)).recipe else "predictions"
    )
    found = xrayfeed.predict(
        run,
        files,
        folder,
        offsets=offsets or 0,
        network=network,
        overlays=overlays,
        scale=scale,
        pixel_mm=pixel_mm,
        check=check,
        device=device,
        force=force,
        **reading,
    )
    written = ", ".join(path.name for path in found.paths)
    if isinstance(found, xrayfeed.FractionMaps):
        shares = [
            (n, f"{s['by_volume']:.1%}", f"{s['by_mass']:.1%}") for n, s in found.materials.items()
        ]
        lines = table([("material", "by volume", "by mass"), *shares])
        lines.append(f"Wrote {written} and preview.png to {folder}.")
        return options.report({"paths": found.paths, "materials": found.materials}, lines, as_json)
    rows = [each.row() for each in found]
    lines = [*remark_lines(found.remarks), *_summary(rows), f"Wrote {written} to {folder}."]
    result = {"path": found.paths[0], "predictions": rows, "remarks": found.remarks}
    options.report(result, lines, as_json)


def _summary(rows: list[dict[str, Any]]) -> Iterator[str]:
    if "verdict" in rows[0]:
        rejected = sum(row["verdict"] == "reject" for row in rows)
        yield f"Rejected {rejected:,} of {len(rows):,} images."
    if "defect_fraction" in rows[0]:
        fractions = [row["defect_fraction"] for row in rows]
        yield (
            f"The defect fraction of {len(rows):,} images is {fmean(fractions):.4f} in the mean, "
            f"from {min(fractions):.4f} to {max(fractions):.4f}."
        )
        return
    key = "class" if "class" in rows[0] else "defects"
    yield from table([(key, "images"), *sorted(Counter(row[key] for row in rows).items())])
