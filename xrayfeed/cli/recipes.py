"""Commands that show what a recipe is and what it makes."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from xrayfeed.cli import options


def recipes(
    name: Annotated[str | None, Argument(help="A preset to print.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """List the presets, or print one as commented TOML to start your own from."""
    from xrayfeed.protocol.recipes.loading import load_recipe, preset_names, preset_path

    if name:
        path = preset_path(name)
        options.report(
            load_recipe(path).model_dump(), path.read_text("utf-8").splitlines(), as_json
        )
    else:
        found = {each: load_recipe(preset_path(each)).description for each in preset_names()}
        options.report({"presets": found}, options.table(found.items()), as_json)


def preview(
    recipe: options.RecipeName,
    output: Annotated[Path, Option("-o", "--output", help="A PNG file.")] = Path("preview.png"),
    count: Annotated[int, Option(min=1, max=144, help="How many tuples.")] = 12,
    start: Annotated[int, Option(help="The first index.")] = 0,
    seed: options.Seed = 0,
    changes: options.Changes = None,
    device: options.Device = "auto",
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Draw a contact sheet of tuples, with their labels drawn in."""
    import numpy as np

    from xrayfeed.generator.source import TupleSource
    from xrayfeed.protocol.errors import InputError
    from xrayfeed.protocol.layout import all_fields
    from xrayfeed.protocol.support.files import refuse_existing
    from xrayfeed.protocol.support.progress import console
    from xrayfeed.reports import sheet

    if output.suffix.lower() != ".png":
        raise InputError(
            f"the sheet is a PNG picture, so its name should end in .png, got {output}"
        )
    if not force:
        refuse_existing(output)
    chosen = options.changed_recipe(recipe, changes)
    labelled = chosen.with_labels(*(name for name in sheet.LABELS if name in all_fields(chosen)))
    if getattr(chosen, "contaminants", None):
        labelled = labelled.with_labels("boxes")
    with console.status("Generating (kernels are compiled on first use)"):
        source = TupleSource(labelled, device)
        batch = source.generate(seed, start, count) | {"index": start + np.arange(count)}
    sheet.draw_sheet(output, labelled, batch)
    result: dict[str, Any] = {"path": str(output), "device": source.description}
    result |= {"labels": batch["label"].tolist()} if "label" in batch else {}
    lines = [f"Wrote {output}: {count} tuples, made on {source.description}."]
    options.report(result | sheet.limit_shares(batch), lines + sheet.limit_lines(batch), as_json)
