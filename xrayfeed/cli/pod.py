"""The command that says how small a defect a network finds."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from xrayfeed.cli import options
from xrayfeed.cli.feeds import Workers, open_stream
from xrayfeed.cli.reading import numbers
from xrayfeed.protocol.runs import ONNX, POD_FILES, RECIPE, folder_of

if TYPE_CHECKING:
    from xrayfeed.protocol.recipes.recipe import Recipe
    from xrayfeed.reports.figures import PodSeries
    from xrayfeed.trainer.evaluation.pod import Trials

_SIZES = ("a50_mm", "a90_mm", "a90_95_mm")
_MOST_SETTINGS = 10


def pod(
    run: options.RunPath,
    output: Annotated[
        Path | None, Option("-o", "--output", help="A folder; by default a new one in the run.")
    ] = None,
    false_alarm_rate: Annotated[
        float, Option(min=1e-4, max=0.5, help="Of clean images, as a share: 0.01 is 1 %.")
    ] = 0.01,
    tuples: Annotated[
        int, Option(min=60, max=10**6, help="About how many trials of each kind.")
    ] = 500,
    size_mm: Annotated[
        str | None, Option(metavar="LOW,HIGH", help="Sizes to try; by default the recipe's.")
    ] = None,
    dose: Annotated[
        str | None, Option(metavar="FACTORS", help="A curve for each, as in 0.25,1,4.")
    ] = None,
    kvp: Annotated[
        str | None, Option(metavar="VOLTAGES", help="A curve for each of the first tube's.")
    ] = None,
    recipe: Annotated[str | None, Option(help="Try this recipe, not the run's own.")] = None,
    changes: options.Changes = None,
    workers: Workers = None,
    endpoints: options.Endpoints = None,
    key: options.KeyFile = None,
    timeout_s: options.Timeout = None,
    device: options.NetworkDevice = "auto",
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Plot the probability of detection against size, with the size found nine times in ten."""
    from xrayfeed.protocol.errors import InputError
    from xrayfeed.protocol.support.files import refuse_existing, reserved, unused
    from xrayfeed.protocol.support.progress import console
    from xrayfeed.reports.figures import draw_pod
    from xrayfeed.reports.tables import write_table
    from xrayfeed.trainer.checkpoints import keep_threshold, load_checkpoint
    from xrayfeed.trainer.evaluation.pod import run_trials, twins_of
    from xrayfeed.trainer.evaluation.scoring import check_same_images
    from xrayfeed.trainer.networks.base import Threshold
    from xrayfeed.trainer.networks.detection import DefectFinder

    checkpoint, home = load_checkpoint(run), folder_of(run)
    if not isinstance(network := checkpoint.network, DefectFinder):
        raise InputError(f"pod is for radiographs, and {run} was trained on tomograms")
    folder = output or unused(home / "pod")
    if not force:
        refuse_existing(*(folder / name for name in POD_FILES))
    chosen = options.changed_recipe(recipe or home / RECIPE, changes)
    check_same_images(network, chosen)
    sizes = numbers(size_mm, "--size-mm", "two sizes, as in 0.2,5", [2]) if size_mm else None
    span = (min(sizes), max(sizes)) if sizes else None
    settings = [(given, twins_of(each, span)) for given, each in _settings(chosen, dose, kvp)]
    # A pool of its own would have to start anew for each of the recipes.
    workers = 0 if workers is None and not endpoints else workers
    source: Any = {"workers": workers, "endpoints": endpoints, "key": key, "timeout_s": timeout_s}
    streams = partial(open_stream, seed=checkpoint.seed, device=device, **source)

    rows, series, every = list[dict[str, Any]](), [], []
    shipped = None
    for given, twins in settings:
        if given:
            console.print(f"At {_named(given)}:")
        trials = run_trials(network, twins, tuples * len(twins.kinds), false_alarm_rate, streams)
        if len(settings) == 1 or given in _own_settings(chosen):
            shipped = Threshold(
                value=trials.threshold, false_alarm_rate=false_alarm_rate, section=twins.section
            )
        for kind in twins.kinds:
            known: dict[str, Any] = {"kind": twins.dirty.kind_names[kind], **given}
            row, curve = _summed(known["kind"], _named(given), trials, kind)
            rows.append(known | row)
            series.append(curve)
            tried = zip(curve.sizes_mm.tolist(), curve.hits.tolist(), strict=True)
            every += [known | {"size_mm": mm, "found": int(hit)} for mm, hit in tried]
    title = f"Simulated data. False alarms on {100 * false_alarm_rate:g} % of clean images."
    picture, summary, listed = (folder / name for name in POD_FILES)
    with reserved([picture, summary, listed], force):
        draw_pod(picture, series, title)
        write_table(summary, [row | {key: _size(row, key) for key in _SIZES} for row in rows])
        write_table(listed, every)
    lines = [title, *_lines(rows), f"Wrote {', '.join(POD_FILES)} to {folder}."]
    if shipped:
        keep_threshold(run, network, shipped)
        lines.append(
            f"predict and export now reject a product whose score is above {shipped.value:.4g}."
        )
        if (home / ONNX).exists():
            lines.append(
                f"{home / ONNX} does not have that threshold; export it again, with --force."
            )
    else:
        lines.append("The run's threshold is unchanged. Give one dose and voltage to set it.")
    result: dict[str, Any] = {
        "path": str(folder),
        "data": "simulated",
        "false_alarm_rate": false_alarm_rate,
    }
    result |= {"threshold": shipped and shipped.value}
    options.report(result | {"curves": list(map(_for_json, rows))}, lines, as_json)


def _own_settings(recipe: "Recipe") -> list[dict[str, float]]:
    """The ways in which --dose and --kvp may name the recipe's own."""
    kvp = recipe.spectra[0].kvp if recipe.spectra else None
    voltage = {"kvp": sum(kvp) / 2} if kvp else {}
    return [{"dose": 1}, voltage, {"dose": 1} | voltage]


def _settings(
    recipe: "Recipe", dose: str | None, kvp: str | None
) -> Iterator[tuple[dict[str, float], "Recipe"]]:
    from xrayfeed.protocol.errors import InputError
    from xrayfeed.protocol.recipes.loading import load_recipe

    counts, noise = range(1, _MOST_SETTINGS + 1), getattr(recipe, "noise", None)
    factors = numbers(dose, "--dose", "up to ten factors, as in 0.25,1,4", counts) if dose else []
    voltages = numbers(kvp, "--kvp", "up to ten voltages, as in 60,90", counts) if kvp else []
    if factors and not (noise or (recipe.spectra and recipe.detector.noise)):
        raise InputError("--dose changes the noise, and this recipe has none")
    if voltages and not (recipe.spectra and recipe.spectra[0].kvp):
        raise InputError("--kvp needs a recipe whose first spectrum has a kvp")
    doses = {f"spectra.{n}.photons": each.photons for n, each in enumerate(recipe.spectra)}
    doses |= {"noise.open_beam_count": noise.open_beam_count} if noise else {}
    axes = {name: values for name, values in (("dose", factors), ("kvp", voltages)) if values}
    for values in product(*(dict.fromkeys(each) for each in axes.values())):
        given = dict(zip(axes, values, strict=True))
        changes: dict[str, Any] = {"spectra.0.kvp": given["kvp"]} if voltages else {}
        changes |= {
            key: [given.get("dose", 1) * end for end in ends] for key, ends in doses.items()
        }
        yield given, load_recipe(recipe, changes)


def _named(setting: dict[str, float]) -> str:
    words = {"dose": "dose x {:g}", "kvp": "{:g} kVp"}
    return ", ".join(words[key].format(value) for key, value in setting.items() if key in words)


def _summed(
    name: str, setting: str, trials: "Trials", kind: int
) -> tuple[dict[str, Any], "PodSeries"]:
    from xrayfeed.protocol.errors import InputError
    from xrayfeed.reports.figures import PodSeries
    from xrayfeed.trainer.evaluation.pod_fit import FEWEST_TRIALS, fit_curve

    sizes_mm, hits = trials.sizes_mm[trials.kinds == kind], trials.hits[trials.kinds == kind]
    if len(hits) < FEWEST_TRIALS:
        raise InputError(f"only {len(hits)} trials had a {name} in view; raise --tuples")
    curve = fit_curve(sizes_mm, hits)
    above = hits[sizes_mm >= curve.a90_95_mm]
    row = {
        "trials": len(hits),
        "found": int(hits.sum()),
        "smallest_mm": float(sizes_mm.min()),
        "largest_mm": float(sizes_mm.max()),
        **{key: getattr(curve, key) for key in _SIZES},
        "trials_above": len(above),
        "found_above": int(above.sum()),
        "threshold": trials.threshold,
        "clean_tuples": trials.clean_tuples,
        "false_alarm_rate": trials.false_alarm_rate,
    }
    return row, PodSeries(name, setting, sizes_mm, hits, curve)


def _size(row: dict[str, Any], key: str) -> str:
    """The curve says nothing outside of the sizes that were tried."""
    if row[key] == 0:
        return f"under {row['smallest_mm']:.3g}"
    return f"over {row['largest_mm']:.3g}" if row[key] == math.inf else f"{row[key]:.3g}"


def _for_json(row: dict[str, Any]) -> dict[str, Any]:
    outside = {key: _size(row, key) for key in _SIZES if not 0 < row[key] < math.inf}
    return row | dict.fromkeys(outside) | {"outside": outside}


def _lines(rows: list[dict[str, Any]]) -> Iterator[str]:
    header = "defect", "trials", "a50, mm", "a90, mm", "a90/95, mm", "found from a90/95 up"
    cells = [
        (
            ", ".join(filter(None, (row["kind"], _named(row)))),
            row["trials"],
            *(_size(row, key) for key in _SIZES),
            f"{row['found_above']} of {row['trials_above']}" if row["trials_above"] else "",
        )
        for row in rows
    ]
    yield from options.table([header, *cells])
    if not all(0 < row["a90_95_mm"] < math.inf for row in rows):
        yield "Where a size lies outside of those that were tried, widen them with --size-mm."
