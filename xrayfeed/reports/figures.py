"""Plots of spectra, profiles, slices and maps."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import AutoLocator, FormatStrFormatter, LogLocator, NullFormatter

from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe
from xrayfeed.protocol.support.files import atomic

if TYPE_CHECKING:
    from xrayfeed.generator.scans.modelling.comparison import Comparison
    from xrayfeed.generator.scans.modelling.measuring import Labelled
    from xrayfeed.trainer.evaluation.pod_fit import Curve

_PANEL_INCHES = 3.0
_MOST_PIXELS = 1024
_POD_BINS = 12


class _Panel(NamedTuple):
    title: str
    plane: Array
    colours: str = "viridis"
    most: float | None = 1


class PodSeries(NamedTuple):
    kind: str
    setting: str
    sizes_mm: Array
    hits: Array
    curve: "Curve"


@contextmanager
def _figure(path: Path, width_inches: float, height_inches: float) -> Iterator[Figure]:
    # Users' names stay text, also with a dollar sign in them.
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure((width_inches, height_inches), layout="constrained")
        yield figure
        with atomic(path) as draft:
            figure.savefig(draft, dpi=120)


def draw_spectrum(path: Path, title: str, kev: Array, shares: Array) -> None:
    with _figure(path, 7, 4) as figure:
        axes = figure.subplots()
        if len(kev) > 20:
            axes.fill_between(kev, 100 * shares / np.gradient(kev), step="mid")
        else:
            axes.vlines(kev, 0, 100 * shares)
        unit = "% per keV" if len(kev) > 20 else "%"
        axes.set(title=title, xlabel="energy, keV", ylabel=f"photons, {unit}")
        axes.set(xlim=(0, None), ylim=(0, None))


def draw_rates(path: Path, title: str, runs: list[dict[str, Any]], chosen: int | None) -> None:
    pools = {run["workers"]: run["tuples_per_s"] for run in runs}
    with _figure(path, 7, 4) as figure:
        axes = figure.subplots()
        if 0 in pools:
            axes.axhline(pools[0], color="grey", linestyle="--", label="in the trainer's process")
        sizes = sorted(size for size in pools if size)
        axes.plot(sizes, [pools[size] for size in sizes], "o-", label="through ZeroMQ")
        if chosen:
            axes.plot(chosen, pools[chosen], "*", markersize=16, label="recommended")
        axes.set(title=title, xlabel="workers", ylabel="tuples per second", xticks=sizes)
        axes.set_ylim(0, 1.1 * max(pools.values()))
        axes.legend(loc="lower right")


def _plain_log_ticks(axis: Any) -> None:
    low, high = axis.get_view_interval()
    ticks = (1, 2, 5) if high > 6 * low else (1, 1.5, 2, 3, 4, 5, 7)
    axis.set(major_locator=LogLocator(subs=ticks), minor_formatter=NullFormatter())
    axis.set_major_formatter(FormatStrFormatter("%g"))


def draw_curves(path: Path, logged: Mapping[str, Array]) -> None:
    """`logged` has steps and values, by names such as train/loss."""
    panels = dict.fromkeys(tag.split("/")[1] for tag in logged if tag.startswith("validation/"))
    with _figure(path, 11, 3.6) as figure:
        for number, name in enumerate(panels, 1):
            axes = figure.add_subplot(1, len(panels), number, title=name, xlabel="step")
            for part, style in (("train", "C7-"), ("validation", "C0o-")):
                if f"{part}/{name}" in logged:
                    axes.plot(*logged[f"{part}/{name}"], style, label=part, linewidth=0.8)
            if name == "loss":
                axes.set_yscale("log")
                _plain_log_ticks(axes.yaxis)
            axes.legend()


def draw_pod(path: Path, series: list[PodSeries], title: str) -> None:
    """A panel for each kind: the fitted curves, the shares found by size, and a90/95."""
    kinds = list(dict.fromkeys(each.kind for each in series))
    across = min(len(kinds), 3)
    down = -(-len(kinds) // across)
    with _figure(path, max(4.4 * across, 7), 3.9 * down + 0.6) as figure:
        figure.suptitle(f"Probability of detection: fitted, and as found by size (dots)\n{title}")
        for number, kind in enumerate(kinds, 1):
            axes = figure.add_subplot(down, across, number, title=kind, xscale="log")
            axes.axhline(0.9, color="grey", linewidth=0.6)
            for colour, own in enumerate(each for each in series if each.kind == kind):
                _draw_pod_series(axes, own, f"C{colour}")
            axes.set(xlabel="size, mm", ylabel="share found", ylim=(-0.03, 1.03))
            _plain_log_ticks(axes.xaxis)
            axes.legend(loc="lower right", fontsize="small")


def _draw_pod_series(axes: Any, own: PodSeries, colour: str) -> None:
    bins = np.array_split(np.argsort(own.sizes_mm), _POD_BINS)
    middles_mm = [np.median(own.sizes_mm[each]) for each in bins]
    axes.plot(middles_mm, [own.hits[each].mean() for each in bins], ".", color=colour)
    sizes_mm, bound_mm = (
        np.geomspace(own.sizes_mm.min(), own.sizes_mm.max(), 200),
        own.curve.a90_95_mm,
    )
    words = "not reached" if bound_mm else "below these sizes"
    if 0 < bound_mm < math.inf:
        axes.axvline(bound_mm, color=colour, linestyle="--", linewidth=0.9)
        words = f"{bound_mm:.3g} mm"
    label = f"{own.setting}{': ' * bool(own.setting)}a90/95 {words}"
    axes.plot(sizes_mm, own.curve.chance(sizes_mm), color=colour, label=label)


def draw_maps(path: Path, recipe: TomogramRecipe, maps: Mapping[str, Any], title: str) -> None:
    """One slice, as in the paper: a column each for inputs, truth, prediction and error."""
    arrays = {name: np.asarray(each) for name, each in maps.items()}
    if "truth" in arrays:
        arrays["absolute error"] = np.abs(arrays["prediction"] - arrays["truth"])
    inputs = zip(recipe.channel_names, arrays["image"], strict=True)
    columns = [[_Panel(f"{name}, 1/mm", plane, "gray", None) for name, plane in inputs]]
    for kind in ("truth", "prediction", "absolute error", "uncertainty"):
        if kind in arrays:
            small = kind in ("absolute error", "uncertainty")
            style = ("magma", float(np.quantile(arrays[kind], 0.999))) if small else ("viridis", 1)
            named = zip(recipe.fraction_names, arrays[kind], strict=True)
            columns.append([_Panel(f"{name}: {kind}", plane, *style) for name, plane in named])
    rows = max(map(len, columns))
    with _figure(path, 1.2 * _PANEL_INCHES * len(columns), _PANEL_INCHES * rows) as figure:
        figure.suptitle(title)
        for across, column in enumerate(columns):
            for down, panel in enumerate(column):
                axes = figure.add_subplot(rows, len(columns), down * len(columns) + across + 1)
                stride = -(-max(panel.plane.shape) // _MOST_PIXELS)
                plane = panel.plane[::stride, ::stride]
                figure.colorbar(axes.imshow(plane, panel.colours, vmin=0, vmax=panel.most))
                axes.set(title=panel.title, xticks=[], yticks=[])


def draw_profiles(path: Path, lines: Array, masks: Array | None, captions: list[str]) -> None:
    """Images of one row, (tuple, channel, column), with their masks shaded."""
    across = math.ceil(math.sqrt(len(lines) / 2))
    down = -(-len(lines) // across)
    with _figure(path, 1.5 * _PANEL_INCHES * across, 0.6 * _PANEL_INCHES * down) as figure:
        for number, (own, caption) in enumerate(zip(lines, captions, strict=True)):
            axes = figure.add_subplot(down, across, number + 1)
            axes.plot(own.T, linewidth=0.7)
            if masks is not None:
                axes.fill_between(
                    range(own.shape[1]), own[0], where=masks[number], alpha=0.2, color="C1"
                )
            axes.set(title=caption, ylim=(None, 1.05 * lines.max() or 1))


def draw_slices(path: Path, grey: Array, labelled: "Labelled", voxel_mm: tuple[float, ...]) -> None:
    """Slices along each axis, through the most of the rarest material and through the middle."""
    labels, names = labelled.labels, labelled.names
    counts = np.array(
        [np.bincount(plane.ravel(), minlength=len(names) + 1)[1:] for plane in labels]
    )
    rare = labels == 1 + np.where(counts.any(axis=0), counts.sum(axis=0), labels.size + 1).argmin()
    cuts = [(0, 0)]
    if len(grey) > 1:
        cuts = [(a, int(rare.sum(axis=tuple({0, 1, 2} - {a})).argmax())) for a in range(3)]
        cuts += [(a, grey.shape[a] // 2) for a in range(3)]
    shown = np.concatenate([grey.take(at, axis).ravel() for axis, at in cuts])
    least, most = np.quantile(shown, [0.01, 0.995])
    across, down = min(len(cuts), 3), -(-len(cuts) // 3)
    with _figure(
        path, 1.5 * _PANEL_INCHES * max(across, 1.5), 1.6 * _PANEL_INCHES * down
    ) as figure:
        for number, (axis, at) in enumerate(cuts):
            axes, own = figure.add_subplot(down, across, number + 1), labels.take(at, axis)
            high_mm, wide_mm = np.delete(voxel_mm, axis)
            for label in np.unique(own[own > 0]) if min(own.shape) > 1 else ():
                axes.contour(own == label, [0.5], colors=f"C{label}", linewidths=0.6)
            axes.imshow(
                grey.take(at, axis), "gray", vmin=least, vmax=most, aspect=high_mm / wide_mm
            )
            axes.set(title=f"{'zyx'[axis]} = {at}", xticks=[], yticks=[])
        keys = [Patch(color=f"C{label}", label=name) for label, name in enumerate(names, 1)]
        figure.legend(handles=keys, loc="outside lower center", ncols=min(len(names), 5))


def draw_comparison(path: Path, found: "Comparison", turned: Callable[[Array], Array]) -> None:
    """The first view, real beside simulated; their difference; and a profile across the axis."""
    real, simulated, expected = found.real, found.simulated, found.expected
    most, row = float(np.quantile(real, 0.999)), int(expected.sum(axis=1).argmax())
    images = [
        ("real", real, "gray", 0, most),
        ("simulated", simulated, "gray", 0, most),
        ("real less noiseless simulated", real - expected, "RdBu_r", -most / 5, most / 5),
    ][: 3 * (len(real) > 1)]
    with _figure(path, 4.5 * _PANEL_INCHES, (2.2 if images else 1.5) * _PANEL_INCHES) as figure:
        grid = figure.add_gridspec(1 + bool(images), 3)
        for number, (title, image, colours, low, high) in enumerate(images):
            axes = figure.add_subplot(grid[0, number], title=title, xticks=[], yticks=[])
            figure.colorbar(axes.imshow(turned(image), colours, vmin=low, vmax=high))
        axes = figure.add_subplot(grid[-1, :])
        axes.plot(real[row], label="real", linewidth=0.8)
        axes.plot(simulated[row], label="simulated", linewidth=0.8)
        axes.plot(real[row] - expected[row], label="real less noiseless simulated", linewidth=0.8)
        axes.set(xlabel="pixel, across the axis", ylabel="-ln(I/I0)")
        axes.legend()


def draw_likeness(path: Path, volume: Array, model: Array, difference: float) -> None:
    """A row for each view: the volume's line integrals, the model's, and their difference."""
    most = float(np.quantile(volume[volume > 0], 0.999))
    with _figure(path, 4.5 * _PANEL_INCHES, 2.4 * _PANEL_INCHES) as figure:
        figure.suptitle(f"The model's projections differ from the volume's by {difference:.1%}")
        for row, way, own, made in zip(figure.subplots(2, 3), "yx", volume, model, strict=True):
            images = [
                (f"volume, along {way}", own, "gray", 0, most),
                ("model", made, "gray", 0, most),
                ("model less volume", made - own, "RdBu_r", -most / 10, most / 10),
            ]
            for axes, (title, image, colours, low, high) in zip(row, images, strict=True):
                axes.set(title=title, xticks=[], yticks=[])
                if len(image) > 1:
                    figure.colorbar(axes.imshow(image, colours, vmin=low, vmax=high))
                else:
                    axes.plot(image[0], linewidth=0.8)
                    axes.yaxis.set_major_locator(AutoLocator())


def draw_histogram(path: Path, counts: Any, title: str) -> None:
    with _figure(path, 6, 5) as figure:
        axes = figure.subplots()
        drawn = axes.imshow(np.asarray(counts), norm=LogNorm(), origin="lower", extent=(0, 1, 0, 1))
        axes.axline((0, 0), slope=1, color="red", linewidth=0.5)
        axes.set(title=title, xlabel="true volume fraction", ylabel="predicted volume fraction")
        figure.colorbar(drawn, label="pixels", format="%.0e")
