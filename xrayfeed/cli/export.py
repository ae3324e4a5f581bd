"""The command that writes a data set, or a network as ONNX."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import xrayfeed
from xrayfeed.cli import options
from xrayfeed.reports.text import table


class Format(StrEnum):
    npz = "npz"
    tiff = "tiff"
    coco = "coco"
    yolo = "yolo"
    onnx = "onnx"


def export(
    source: Annotated[
        str, Argument(metavar="RECIPE_OR_RUN", help="A recipe for a data set; a run for ONNX.")
    ],
    output: Annotated[
        Path | None,
        Option("-o", "--output", help="By default the folder export, or network.onnx in the run."),
    ] = None,
    format: Annotated[
        Format | None,
        Option("--format", case_sensitive=False, help="By default npz, and onnx for a run."),
    ] = None,
    tuples: Annotated[
        int | None, Option(min=1, max=10**9, help="How many; by default 1000.")
    ] = None,
    split: Annotated[
        str, Option(help="train, validation or test. No two share a tuple or an object.")
    ] = "train",
    start: Annotated[int, Option(help="The first tuple, counted within the split.")] = 0,
    seed: options.Seed = 0,
    changes: options.Changes = None,
    counts: Annotated[
        bool, Option("--counts", help="ONNX: take raw counts, a flat and a dark, not -ln(I/I0).")
    ] = False,
    network: options.OwnNetwork = None,
    device: options.Device = "auto",
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Write tuples as a data set, which the same command resumes; or a run's network as ONNX."""
    made = xrayfeed.export(
        source,
        output,
        format=format,
        tuples=tuples,
        split=split,
        start=start,
        seed=seed,
        counts=counts,
        network=network,
        device=device,
        force=force,
        changes=options.parsed_changes(changes),
    )
    if isinstance(made, xrayfeed.DataSet):
        kept, kind = made.tuples - made.written, made.manifest["layout"]
        line = (
            f"Wrote {made.written:,} synthetic {made.manifest['split']} tuples to {made.path} as "
            f"{kind}{f', after the {kept:,} that were there' * bool(kept)}. manifest.json "
            "describes them."
        )
        return options.report(
            {"path": made.path, **made.manifest, "written": made.written}, [line], as_json
        )
    ends = [
        (end, name, " x ".join(map(str, shape)))
        for end, shapes in (("input", made.inputs), ("output", made.outputs))
        for name, shape in shapes.items()
    ]
    lines = [
        f"Wrote {made.path}, for ONNX Runtime {made.least_runtime} or later. There it is within "
        f"{made.largest_difference:.1e} of PyTorch.",
        *table(ends),
    ]
    if not made.outputs.keys() & {"fractions", "reject"}:
        lines.append("For an output that says pass or reject, run `xrayfeed pod` first.")
    options.report(vars(made), lines, as_json)
