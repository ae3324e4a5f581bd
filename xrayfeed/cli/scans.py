"""The commands that reconstruct a scan, measure its noise, and hold a model against it."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from xrayfeed.cli import options
from xrayfeed.cli.reading import SCAN, Reading, opened_scan, remark_lines, with_reading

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
    import numpy as np

    from xrayfeed.generator.io.volumes import WRITTEN, write_volume
    from xrayfeed.generator.scans import reconstruction
    from xrayfeed.generator.scans.projections import load_projections
    from xrayfeed.protocol.errors import InputError
    from xrayfeed.protocol.support.files import atomic, refuse_outputs, reserved

    if not output.name.lower().endswith(WRITTEN):
        raise InputError(f"the volume's name must end in one of {', '.join(WRITTEN)}; got {output}")
    refuse_outputs([output, vectors], [scan, reading.get("geometry_file")], force)
    with opened_scan(scan, reading) as opened:
        projections = load_projections(opened)
        volume = reconstruction.reconstruct(projections, device, rings, hardening)
    geometry, axis = projections.geometry, projections.axis_in_files()
    # Some formats are written from a copy.
    del projections
    # Without the pixel's size, lengths are in pixels, and the file must not call them mm.
    is_in_mm = bool(opened.settings.pixel_mm) or opened.vectors is not None
    with reserved([output, vectors], force):
        write_volume(output, volume, geometry.voxel_mm if is_in_mm else None, geometry.origin_mm)
        if vectors:
            with atomic(vectors) as draft:
                np.savetxt(draft, opened.vectors_in_files(geometry.vectors()), "%.9g")
    grid = {"voxel_mm": [geometry.voxel_mm] * 3, "origin_mm": geometry.origin_mm}
    result = {"path": str(output), "shape": volume.shape, **grid}
    lines = [
        *remark_lines(opened.remarks),
        options.axis_line(axis),
        f"Wrote {output}: {options.sides(volume.shape)} voxels of {geometry.voxel_mm:.4g} mm.",
    ]
    options.report(result | axis | {"remarks": opened.remarks}, lines, as_json)


@with_reading(SCAN)
def calibrate(scan: ScanPath, as_json: options.AsJson = False, *, reading: Reading) -> None:
    """Fit the detector's noise and blur, and print them as a recipe's noise section."""
    import tomli_w

    from xrayfeed.generator.scans import calibration

    with opened_scan(scan, reading) as opened:
        found = calibration.calibrate_sample(opened)
    lines = [
        *(f"# {line}" for line in remark_lines(opened.remarks)),
        f"# From {found.source}. The open beam varies by "
        f"{found.open_beam_variance**0.5 / found.open_beam_count:.2%}.",
        tomli_w.dumps({"noise": found.noise_section()}).rstrip(),
    ]
    extra = {"open_beam_variance": found.open_beam_variance, "remarks": opened.remarks}
    options.report(found._asdict() | extra, lines, as_json)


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
    from xrayfeed.generator.scans.modelling import comparison
    from xrayfeed.generator.scans.projections import load_projections
    from xrayfeed.protocol.support.files import refuse_outputs, reserved, unused
    from xrayfeed.reports.figures import draw_comparison

    output = output or unused(model.with_name(f"{model.stem}-compared.png"))
    refuse_outputs([output], [model, scan], force)
    loaded, noise = comparison.model_and_noise(model)
    with opened_scan(scan, reading) as opened:
        found = comparison.compare(loaded, load_projections(opened), noise, views, device)
    with reserved([output], force):
        draw_comparison(output, found, opened.as_in_files)
    ratio = found.noise_ratio
    result = {"relative_l2": found.relative_l2, "noise_ratio": ratio, "views": found.views}
    lines = [
        *remark_lines(opened.remarks),
        f"Over {found.views} views, simulated and real differ by {found.relative_l2:.2%} "
        "(relative L2, which includes the scan's own noise).",
        f"The simulated noise is {ratio:.2f} times the real." if ratio else "No noise is compared.",
        f"Wrote {output}.",
    ]
    options.report(result | {"path": str(output), "remarks": opened.remarks}, lines, as_json)
