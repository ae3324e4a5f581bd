"""Commands that show what a recipe is and what it makes."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import xrayfeed
from xrayfeed.cli import options
from xrayfeed.reports.text import table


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
        options.report({"presets": found}, table(found.items()), as_json)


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
    made = xrayfeed.preview(
        recipe,
        output,
        count=count,
        start=start,
        seed=seed,
        device=device,
        force=force,
        changes=options.parsed_changes(changes),
    )
    result: dict[str, Any] = {"path": output, "device": made.device}
    result |= {"labels": made.batch["label"].tolist()} if "label" in made.batch else {}
    lines = [f"Wrote {output}: {count} tuples, made on {made.device}.", *made.remarks]
    options.report(result | made.limits, lines, as_json)
