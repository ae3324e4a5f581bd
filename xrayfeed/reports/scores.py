"""A network's score, as lines and as figures."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xrayfeed.protocol.runs import FIGURES
from xrayfeed.reports.text import table

if TYPE_CHECKING:
    from xrayfeed.protocol.recipes.recipe import Recipe
    from xrayfeed.trainer.networks.base import Score

SYNTHETIC = "unseen synthetic tuples"


def draw_score(folder: Path, recipe: "Recipe", score: "Score") -> list[str]:
    """The paper's two figures, where the score is of fraction maps."""
    from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe
    from xrayfeed.trainer.networks.residuals import Residuals

    if not (isinstance(score, Residuals) and isinstance(recipe, TomogramRecipe)):
        return []
    from xrayfeed.reports import figures

    example, histogram = (folder / name for name in FIGURES)
    figures.draw_maps(example, recipe, score.example, "An unseen synthetic tuple")
    title = f"{score.result()['tuples']:,} unseen synthetic tuples"
    figures.draw_histogram(histogram, score.histogram, title)
    return [str(example), str(histogram)]


def trained_line(summary: dict[str, Any], most_steps: int) -> str:
    return (
        f"Trained {summary['steps']:,} of {most_steps:,} steps, on "
        f"{summary['tuples_trained']:,} tuples in {summary['training_s']:.0f} s, "
        f"waiting for data {summary['wait_share']:.1%} of the time."
    )


def summary_lines(summary: dict[str, Any], is_real: bool) -> list[str]:
    """Of a run's test set."""
    from xrayfeed.trainer.data.real import TOO_FEW

    if not summary["tuples"]:
        return [f"There is no score, since {TOO_FEW}. Evaluate on other objects."]
    return list(score_lines(summary, "real images of test objects" if is_real else SYNTHETIC))


def score_lines(result: dict[str, Any], data: str) -> Iterator[str]:
    if "residual_std" in result:
        yield (
            f"Residual over the material in {result['tuples']:,} {data}: mean "
            f"{result['residual_mean']:.2e}, standard deviation {result['residual_std']:.2e} "
            f"({result['residual_std_away_from_edges']:.2e} away from edges)."
        )
        each = [(n, *(f"{x:.2e}" for x in r.values())) for n, r in result["materials"].items()]
        yield from table([("material", "mean", "standard deviation"), *each])
        if "within_1_sigma" in result:
            yield (
                f"{result['within_1_sigma']:.0%} of the residuals lie within the predicted "
                f"uncertainty, and {result['within_2_sigma']:.0%} within twice that."
            )
        return
    if "iou" in result:
        yield f"IoU {result['iou']:.3f} on {result['tuples']:,} {data}."
        yield (
            f"Found {result['defects_found']:,} of {result['defects']:,} defects, with "
            f"{result['false_alarms_per_image']:.3g} false alarms an image. "
            f"In {result['all_found_share']:.1%} of all images, none was missed."
        )
        return
    if "bias" in result:
        yield (
            f"The defect fraction is off by {result['mean_absolute_error']:.3g} in the mean, "
            f"with a bias of {result['bias']:+.2g}, on {result['tuples']:,} {data}."
        )
        return
    yield f"Accuracy {result['accuracy']:.1%} on {result['tuples']:,} {data}."
    rows = zip(result["classes"], result["confusion"], strict=True)
    header = ["true \\ predicted", *result["classes"]]
    yield from table([header, *([name, *counts] for name, counts in rows)])
