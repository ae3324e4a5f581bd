"""Scoring a network, or a detector from elsewhere."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from xrayfeed.protocol.errors import InputError, check_within
from xrayfeed.protocol.recipes.loading import RecipeLike
from xrayfeed.protocol.runs import FIGURES
from xrayfeed.protocol.support.files import refuse_outputs
from xrayfeed.protocol.wire.keys import KeyPath
from xrayfeed.reports.scores import draw_score
from xrayfeed.trainer.data.real import image_hashes, in_batches, unseen_rows
from xrayfeed.trainer.data.sources import training_device
from xrayfeed.trainer.evaluation import scoring
from xrayfeed.trainer.networks.own_parts import OwnNetwork
from xrayfeed.workflows.arguments import Changes, ImageOptions, PathLike, given, optional_path
from xrayfeed.workflows.detectors import DetectorLike, open_detector
from xrayfeed.workflows.feeds import Generators, read_real
from xrayfeed.workflows.runs import Scores


@dataclass(frozen=True, repr=False)
class Evaluation(Scores):
    """`Scores`, with what else there is to say of them.

    Attributes:
        figures: for fraction maps, the pictures that were written.
        left_out: how many real images show objects that the run was trained on.
        remarks: what reading real images had to assume.
    """

    figures: list[str] | None = None
    left_out: int | None = None
    remarks: list[str] | None = None


def evaluate(
    run: DetectorLike,
    recipe: RecipeLike | None = None,
    *,
    real: PathLike | None = None,
    tuples: int = 1200,
    output: PathLike | None = None,
    network: OwnNetwork | str | None = None,
    threshold: float | None = None,
    changes: Changes | None = None,
    seed: int | None = None,
    workers: int | None = None,
    endpoints: Sequence[str] | None = None,
    key: KeyPath | None = None,
    timeout_s: float | None = None,
    device: str = "auto",
    force: bool = False,
    **reading: Unpack[ImageOptions],
) -> Evaluation:
    """Score on tuples of the test split, or on real images.

    Args:
        run: a run, its folder or a checkpoint; or an ONNX file, a callable or its `module:name`.
        recipe: to score on; by default the run's own.
        real: a folder of real labelled images, to score on those.
        output: a folder for the figures of fraction maps; by default a new one in the run.
        threshold: for an ONNX file or a callable, the output above which there is a defect.
    """
    check_within("tuples", tuples, 1, 10**9)
    options, folder = given(reading, ImageOptions), optional_path(output)
    detector = open_detector(run, network, recipe, changes, seed, threshold)
    own, found = detector.network.recipe, dict[str, Any]()
    if detector.run and threshold is not None:
        raise InputError("`threshold` is for an ONNX file or a callable; a run has its own")
    if detector.run and real and (recipe or changes):
        raise InputError(
            "`recipe` and `changes` change generated tuples; leave them out for real images"
        )
    if images := read_real(real, own, options):
        on = training_device(device)
        rows = unseen_rows(image_hashes(images.batch["image"]), images.groups, detector.seen_images)
        if not len(rows):
            raise InputError(
                f"the run was trained on every object of {real}; give images of others"
            )
        batches = in_batches(images.batch, rows, own.training.batch_size, on)
        score = scoring.score_on(detector.network.to(on), own, batches)
        found = {"left_out": len(images.groups) - len(rows), "remarks": images.remarks}
    else:
        if detector.run and not folder:
            folders = (detector.run.folder / f"evaluation-{n}" for n in itertools.count(1))
            folder = next(each for each in folders if not each.exists())
        refuse_outputs([folder and folder / name for name in FIGURES], [], force)
        chosen, generators = (
            detector.recipe(recipe, changes),
            Generators(workers, endpoints, key, timeout_s),
        )
        with generators.stream(chosen, detector.seed, device) as stream:
            score = scoring.evaluate(detector.network, stream, int(tuples))
        found = {"figures": (folder and draw_score(folder, chosen, score)) or None}
    return Evaluation.of(score.result() | found | ({} if detector.has_loss else {"loss": None}))
