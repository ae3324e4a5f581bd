"""The command that runs a trained network on a user's own images."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from xrayfeed.cli import options
from xrayfeed.cli.reading import RADIOGRAPHS, Reading, first_option, with_reading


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
    from xrayfeed.protocol.errors import InputError
    from xrayfeed.trainer.checkpoints import load_checkpoint
    from xrayfeed.trainer.data.sources import training_device
    from xrayfeed.trainer.networks.decomposition import Decomposer

    network = load_checkpoint(run).network.to(training_device(device))
    if isinstance(network, Decomposer):
        from xrayfeed.cli.predict_fractions import Units, predict_fractions

        if reading:
            option = first_option(reading)
            raise InputError(f"{option} is for radiographs, and {run} was trained on tomograms")
        units, folder = Units(scale, offsets or [0], pixel_mm), output or Path("fractions")
        result, lines = predict_fractions(network, files, units, folder, check, force)
    else:
        from xrayfeed.cli.predict_defects import predict_defects

        if scale != 1 or offsets or pixel_mm:
            raise InputError(f"--scale, --offset and --pixel-mm are for tomograms, not for {run}")
        folder = output or Path("predictions")
        result, lines = predict_defects(network, files, reading, folder, overlays, check, force)
    options.report(result, lines, as_json)
