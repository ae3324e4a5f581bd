"""The probability of detection against a defect's size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from xrayfeed.protocol.errors import InputError, check_within
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.loading import RecipeLike, load_recipe
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.runs import POD_FILES
from xrayfeed.protocol.support.files import refuse_outputs, reserved, unused
from xrayfeed.protocol.support.progress import say
from xrayfeed.protocol.wire.keys import KeyPath
from xrayfeed.reports.figures import PodSeries, draw_pod
from xrayfeed.reports.tables import write_table
from xrayfeed.trainer.checkpoints import keep_threshold
from xrayfeed.trainer.evaluation.pod import Trials, run_trials, twins_of
from xrayfeed.trainer.evaluation.pod_fit import FEWEST_TRIALS, Curve, fit_curve
from xrayfeed.trainer.networks.base import Threshold
from xrayfeed.trainer.networks.detection import DefectFinder
from xrayfeed.trainer.networks.own_parts import OwnNetwork
from xrayfeed.workflows.arguments import Changes, PathLike, optional_path
from xrayfeed.workflows.detectors import DetectorLike, open_detector
from xrayfeed.workflows.feeds import Generators
from xrayfeed.workflows.pictures import Picture
from xrayfeed.workflows.runs import Run

_MOST_SETTINGS = 10


@dataclass(frozen=True)
class PodCurve:
    """One kind of defect, at one setting.

    A size is 0 if it lies below those that were tried, and infinite if above.

    Attributes:
        setting: the `dose` and `kvp`, where they were given.
        a50_mm: the size that is found half of the time; `a90_mm` is found nine times in ten.
        a90_95_mm: the upper bound on `a90_mm`, at 95 % confidence.
        threshold: the score above which the detector raises an alarm.
        false_alarm_rate: as measured on `clean_tuples`.
        sizes_mm: of each trial, and `hits` says whether it was found.
    """

    SIZES: ClassVar = ("a50_mm", "a90_mm", "a90_95_mm")

    kind: str
    setting: dict[str, float]
    a50_mm: float
    a90_mm: float
    a90_95_mm: float
    threshold: float
    false_alarm_rate: float
    clean_tuples: int
    sizes_mm: Array = field(repr=False)
    hits: Array = field(repr=False)
    _fit: Curve = field(repr=False)

    def chance(self, size_mm: float | Array) -> Array:
        """The fitted probability of detection."""
        return self._fit.chance(np.asarray(size_mm))

    @property
    def name(self) -> str:
        return ", ".join(filter(None, (self.kind, _named(self.setting))))

    def shown(self, key: str) -> str:
        """One of its three sizes as text. The curve holds only for those that were tried."""
        if (size_mm := getattr(self, key)) == 0:
            return f"under {self.sizes_mm.min():.3g}"
        return f"over {self.sizes_mm.max():.3g}" if size_mm == math.inf else f"{size_mm:.3g}"

    def row(self) -> dict[str, Any]:
        """Its figures, by the columns of `pod.csv`."""
        above = self.hits[self.sizes_mm >= self.a90_95_mm]
        return {
            "kind": self.kind,
            **self.setting,
            "trials": len(self.hits),
            "found": int(self.hits.sum()),
            "smallest_mm": float(self.sizes_mm.min()),
            "largest_mm": float(self.sizes_mm.max()),
            **{key: getattr(self, key) for key in self.SIZES},
            "trials_above": len(above),
            "found_above": int(above.sum()),
            "threshold": self.threshold,
            "clean_tuples": self.clean_tuples,
            "false_alarm_rate": self.false_alarm_rate,
        }


@dataclass(frozen=True)
class Pod(Picture):
    """Detection limits, on simulated data. A notebook shows the curves.

    Attributes:
        curves: one for each kind of defect and each setting.
        threshold: the one for the recipe's own setting, which a run keeps for `predict` and ONNX.
        path: the folder that the picture and the tables were written to.
        run: None for a detector from elsewhere.
    """

    curves: list[PodCurve]
    false_alarm_rate: float
    threshold: float | None
    path: Path | None
    run: Run | None

    @property
    def title(self) -> str:
        return f"Simulated data. False alarms on {100 * self.false_alarm_rate:g} % of clean images."

    def _draw(self, path: Path) -> None:
        series = [
            PodSeries(c.kind, _named(c.setting), c.sizes_mm, c.hits, c._fit) for c in self.curves
        ]
        draw_pod(path, series, self.title)


def pod(
    run: DetectorLike,
    recipe: RecipeLike | None = None,
    output: PathLike | None = None,
    *,
    false_alarm_rate: float = 0.01,
    tuples: int = 500,
    size_mm: Sequence[float] | None = None,
    dose: Sequence[float] | float = (),
    kvp: Sequence[float] | float = (),
    network: OwnNetwork | str | None = None,
    changes: Changes | None = None,
    seed: int | None = None,
    workers: int | None = None,
    endpoints: Sequence[str] | None = None,
    key: KeyPath | None = None,
    timeout_s: float | None = None,
    device: str = "auto",
    force: bool = False,
) -> Pod:
    """Measure the probability of detection against size, and set a run's threshold.

    Args:
        run: a run, its folder or a checkpoint; or an ONNX file, a callable or its `module:name`.
        recipe: to try; by default the run's own.
        output: a folder for the picture and the tables; for a run, by default a new one in it.
        false_alarm_rate: the share of clean images that may raise an alarm.
        tuples: about how many trials of each kind.
        size_mm: the least and the greatest size to try; by default the recipe's.
        dose: factors on the recipe's dose, for a curve each.
        kvp: voltages of the first tube, for a curve each.
    """
    check_within("false_alarm_rate", false_alarm_rate, 1e-4, 0.5)
    check_within("tuples", tuples, 60, 10**6)
    if size_mm is not None and np.shape(size_mm) != (2,):
        raise InputError(f"`size_mm` takes two sizes, the least and the greatest; got {size_mm}")
    detector = open_detector(run, network, recipe, changes, seed, threshold=0)
    if not isinstance(finder := detector.network, DefectFinder):
        raise InputError("pod is for radiographs, and this network is for tomograms")
    folder = optional_path(output) or (
        unused(detector.run.folder / "pod") if detector.run else None
    )
    refuse_outputs([folder and folder / name for name in POD_FILES], [], force)
    chosen = detector.recipe(recipe, changes)
    span = None if size_mm is None else (min(size_mm), max(size_mm))
    settings = [(given, twins_of(each, span)) for given, each in _settings(chosen, dose, kvp)]
    # A pool of its own would have to start anew for each of the recipes.
    workers = 0 if workers is None and not endpoints else workers
    streams = partial(
        Generators(workers, endpoints, key, timeout_s).stream, seed=detector.seed, device=device
    )

    curves, kept = [], None
    for setting, twins in settings:
        if setting:
            say(f"At {_named(setting)}:")
        trials = run_trials(
            finder, twins, int(tuples) * len(twins.kinds), false_alarm_rate, streams
        )
        if len(settings) == 1 or setting in _own_settings(chosen):
            kept = Threshold(
                value=trials.threshold, false_alarm_rate=false_alarm_rate, section=twins.section
            )
        curves += [_curve(twins.dirty.kind_names[k], setting, trials, k) for k in twins.kinds]
    result = Pod(curves, false_alarm_rate, kept.value if kept else None, folder, detector.run)
    if folder:
        _write(result, folder, force)
    if kept and detector.run:
        keep_threshold(detector.run.path, finder, kept)
    return result


def _write(result: Pod, folder: Path, force: bool) -> None:
    picture, summary, listed = (folder / name for name in POD_FILES)
    every = [
        {"kind": curve.kind, **curve.setting, "size_mm": size_mm, "found": int(hit)}
        for curve in result.curves
        for size_mm, hit in zip(curve.sizes_mm.tolist(), curve.hits.tolist(), strict=True)
    ]
    with reserved([picture, summary, listed], force):
        result._draw(picture)
        write_table(
            summary, [c.row() | {key: c.shown(key) for key in c.SIZES} for c in result.curves]
        )
        write_table(listed, every)


def _own_settings(recipe: Recipe) -> list[dict[str, float]]:
    """The ways in which `dose` and `kvp` may name the recipe's own."""
    kvp = recipe.spectra[0].kvp if recipe.spectra else None
    voltage = {"kvp": sum(kvp) / 2} if kvp else {}
    return [{"dose": 1}, voltage, {"dose": 1} | voltage]


def _settings(
    recipe: Recipe, dose: Sequence[float] | float, kvp: Sequence[float] | float
) -> Iterator[tuple[dict[str, float], Recipe]]:
    factors, voltages = (np.array(each, float, ndmin=1).tolist() for each in (dose, kvp))
    noise = getattr(recipe, "noise", None)
    if max(len(factors), len(voltages)) > _MOST_SETTINGS:
        raise InputError(f"`dose` and `kvp` each take up to {_MOST_SETTINGS} values")
    if factors and not (recipe.detector.noise and (noise or recipe.spectra)):
        raise InputError("`dose` changes the noise, and this recipe has none")
    if voltages and not (recipe.spectra and recipe.spectra[0].kvp):
        raise InputError("`kvp` needs a recipe whose first spectrum has a kvp")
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
    return ", ".join(words[key].format(value) for key, value in setting.items())


def _curve(name: str, setting: dict[str, float], trials: Trials, kind: int) -> PodCurve:
    sizes_mm, hits = trials.sizes_mm[trials.kinds == kind], trials.hits[trials.kinds == kind]
    if len(hits) < FEWEST_TRIALS:
        raise InputError(f"only {len(hits)} trials had a {name} in view; raise `tuples`")
    fit = fit_curve(sizes_mm, hits)
    alarms = trials.threshold, trials.false_alarm_rate, trials.clean_tuples
    return PodCurve(
        name, setting, fit.a50_mm, fit.a90_mm, fit.a90_95_mm, *alarms, sizes_mm, hits, fit
    )
