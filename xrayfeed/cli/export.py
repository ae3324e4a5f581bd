"""The command that writes a data set, or a network as ONNX."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from xrayfeed.cli import options

_TUPLES = 1000
_CHECKED_TUPLES = 3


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
    kind: Annotated[
        Format | None,
        Option("--format", case_sensitive=False, help="By default npz, and onnx for a run."),
    ] = None,
    tuples: Annotated[
        int | None, Option(min=1, max=10**9, help=f"How many; by default {_TUPLES}.")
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
    device: options.Device = "auto",
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Write tuples as a data set, which the same command resumes; or a run's network as ONNX."""
    from xrayfeed.protocol.errors import InputError
    from xrayfeed.protocol.runs import BEST

    path = Path(source)
    is_run = path.suffix == ".safetensors" or (path / BEST).exists()
    wants_onnx = kind is Format.onnx or bool(output and output.suffix.lower() == ".onnx")
    if is_run or wants_onnx:
        if (
            kind not in (None, Format.onnx)
            or tuples
            or start
            or seed
            or changes
            or split != "train"
        ):
            raise InputError(
                "a run is exported as ONNX; for a data set of its tuples, give its recipe.toml"
            )
        return options.report(*_network(path, output, counts, device, force), as_json)
    if counts:
        raise InputError("--counts is for a run's network; a data set holds -ln(I/I0)")
    from xrayfeed.generator.export.dataset import MANIFEST, export_tuples

    folder, indices = output or Path("export"), range(start, start + (tuples or _TUPLES))
    recipe, kind = options.changed_recipe(source, changes), kind or Format.npz
    result = export_tuples(recipe, folder, kind.value, indices, seed, device, force, split.lower())
    kept = len(indices) - result["written"]
    line = (
        f"Wrote {result['written']:,} synthetic {result['split']} tuples to {folder} as {kind}"
        f"{f', after the {kept:,} that were there' * bool(kept)}. {MANIFEST} describes them."
    )
    options.report({"path": str(folder), **result}, [line], as_json)


def _network(
    run: Path, output: Path | None, counts: bool, device: str, force: bool
) -> tuple[dict[str, Any], list[str]]:
    import torch

    from xrayfeed.generator.source import TupleSource
    from xrayfeed.protocol.errors import InputError
    from xrayfeed.protocol.runs import ONNX, RECIPE, folder_of
    from xrayfeed.protocol.splits import TEST_START
    from xrayfeed.protocol.support.files import refuse_outputs
    from xrayfeed.protocol.support.progress import console
    from xrayfeed.trainer.checkpoints import load_checkpoint
    from xrayfeed.trainer.onnx_export import export_onnx

    checkpoint, home = load_checkpoint(run), folder_of(run)
    path = output or home / ONNX
    if path.suffix.lower() != ".onnx":
        raise InputError(f"a network's file should end in .onnx, got {path}")
    refuse_outputs([path], [run], force)
    with console.status("Exporting, and checking against PyTorch"):
        batch = TupleSource(home / RECIPE, device).generate(
            checkpoint.seed, TEST_START, _CHECKED_TUPLES
        )
        facts: Any = export_onnx(
            checkpoint.network, torch.from_numpy(batch["image"]), path, counts, force
        )
    ends = [
        (key[:-1], name, " x ".join(map(str, shape)))
        for key in ("inputs", "outputs")
        for name, shape in facts[key].items()
    ]
    lines = [
        f"Wrote {path}, for ONNX Runtime {facts['least_runtime']} or later. There it is within "
        f"{facts['largest_difference']:.1e} of PyTorch.",
        *options.table(ends),
    ]
    if checkpoint.network.recipe.training.task != "decompose" and not checkpoint.network.threshold:
        lines.append("For an output that says pass or reject, run `xrayfeed pod` first.")
    return {"path": str(path), **facts}, lines
