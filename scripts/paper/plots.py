"""The paper's figures of accuracy: against scans, against generated volumes, and by noise."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from paper.conditions import BASIC, ENDLESS, FROM_ONE, NOISELESS, NOISY, SCANNED
from xrayfeed.protocol.support.files import atomic

_COLOURS = {SCANNED: "C0", BASIC: "C1", FROM_ONE: "C3", ENDLESS: "C2", NOISELESS: "C7", NOISY: "C4"}


def draw(path: Path, rows: list[dict], title: str) -> None:
    """A dot for each seed, with the mean and a band of one standard deviation."""
    figure = Figure((13, 4.4), layout="constrained")
    figure.suptitle(title)
    by_scans, by_volumes, by_noise = figure.subplots(1, 3, sharey=True)
    of = {name: [row for row in rows if row["strategy"] == name] for name in _COLOURS}
    for own in (of[SCANNED], of[BASIC], of[FROM_ONE][-1:]):
        _series(by_scans, [row["scans"] for row in own], own)
    volumes = [row["volumes"] for row in of[FROM_ONE]]
    _series(by_volumes, volumes, of[FROM_ONE])
    _series(by_volumes, [volumes[0], volumes[-1]], 2 * of[ENDLESS], with_dots=False)
    compared = of[SCANNED][-1], *of[NOISELESS], *of[NOISY]
    for place, row in enumerate(compared):
        _series(by_noise, [place], [row])
    by_noise.set_xticks(range(3), [row["strategy"].replace(" ", "\n") for row in compared])
    by_noise.set(xlim=(-0.5, 2.5), xlabel=f"of the same {compared[0]['scans']} scans")
    by_scans.set(xlabel="scans used for training", ylabel="accuracy on the test objects")
    by_volumes.set(xlabel="volumes generated from one scan")
    by_scans.legend(loc="lower right")
    by_volumes.legend(loc="lower right")
    with atomic(path) as draft:
        figure.savefig(draft, dpi=110)


def _series(axes, places: list[int], rows: list[dict], with_dots: bool = True) -> None:
    scores, name = np.array([row["accuracies"] for row in rows]), rows[0]["strategy"]
    mean, spread, colour = scores.mean(axis=1), scores.std(axis=1), _COLOURS[name]
    axes.plot(places, mean, "o-" if with_dots else "--", color=colour, label=name)
    axes.fill_between(places, mean - spread, mean + spread, color=colour, alpha=0.2)
    if with_dots:
        axes.plot(places, scores, ".", color=colour, alpha=0.6)
