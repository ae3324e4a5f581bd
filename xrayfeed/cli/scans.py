"""The commands that reconstruct a scan, measure its noise, and hold a model against it."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import xrayfeed
from xrayfeed.cli import options
from xrayfeed.cli.reading import SCAN, Reading, remark_lines, with_reading

ScanPath = Annotated[
    Path, Argument(help="A folder of projections, a TIFF stack, a sinogram or an HDF5 file.")
]
Rings = Annotated[bool, Option(help="Take out the stripes that make rings.")]
Hardening = Annotated[
    bool | None,
    Option("--hardening/--no-hardening", help="Correct cupping; by default, if it is hardening's."),
]


@with_reading(SCAN)
def reconstruct(
    scan: ScanPath,
    output: Annotated[
        Path, Option("-o", "--output", help="The volume: .tif, .nii, .nii.gz, .nrrd, .mha or .npy.")
    ],
    rings: Rings = True,
    hardening: Hardening = None,
    vectors: Annotated[
        Path | None, Option(help="Also write the geometry here, as ASTRA's view vectors.")
    ] = None,
    device: options.ComputeDevice = "auto",
    force: options.Force = False,
    as_json: options.AsJson = False,
    *,
    reading: Reading,
) -> None:
    """Reconstruct a scan with FDK, into a volume in 1/mm."""
    made = xrayfeed.reconstruct(
        scan,
        output,
        rings=rings,
        hardening=hardening,
        vectors=vectors,
        device=device,
        force=force,
        **reading,
    )
    facts, shape = options.shown_fields(made), made.volume.shape
    lines = [
        *remark_lines(made.remarks),
        options.axis_line(facts),
        f"Wrote {output}: {options.sides(shape)} voxels of {made.voxel_mm:.4g} mm.",
    ]
    result = {"path": output, "shape": shape, **facts, "voxel_mm": [made.voxel_mm] * 3}
    options.report(result, lines, as_json)


@with_reading(SCAN)
def calibrate(scan: ScanPath, as_json: options.AsJson = False, *, reading: Reading) -> None:
    """Fit the detector's noise and blur, and print them as a recipe's noise section."""
    import tomli_w

    found = xrayfeed.calibrate(scan, **reading)
    lines = [
        *(f"# {line}" for line in remark_lines(found.remarks)),
        f"# From {found.source}. The open beam varies by "
        f"{found.open_beam_variance**0.5 / found.open_beam_count:.2%}.",
        tomli_w.dumps({"noise": found.noise}).rstrip(),
    ]
    options.report(vars(found), lines, as_json)


@with_reading(SCAN)
def compare(
    model: Annotated[Path, Argument(help="A model that was made from this scan, or its recipe.")],
    scan: ScanPath,
    output: Annotated[
        Path | None,
        Option("-o", "--output", help="The picture; by default a new one by the model."),
    ] = None,
    views: Annotated[int, Option(min=1, help="How many of the scan's views to project.")] = 72,
    device: options.ComputeDevice = "auto",
    force: options.Force = False,
    as_json: options.AsJson = False,
    *,
    reading: Reading,
) -> None:
    """Project the undeformed model at the scan's own angles, and say how well the two agree."""
    from xrayfeed.protocol.support.files import unused

    output = output or unused(model.with_name(f"{model.stem}-compared.png"))
    found = xrayfeed.compare(
        model, scan, output, views=views, device=device, force=force, **reading
    )
    ratio = found.noise_ratio
    lines = [
        *remark_lines(found.remarks),
        f"Over {found.views} views, simulated and real differ by {found.relative_l2:.2%} "
        "(relative L2, which includes the scan's own noise).",
        f"The simulated noise is {ratio:.2f} times the real." if ratio else "No noise is compared.",
        f"Wrote {output}.",
    ]
    options.report(options.shown_fields(found) | {"path": output}, lines, as_json)
