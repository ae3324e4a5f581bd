"""A training run, from a stream to a folder of results."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from xrayfeed.protocol.errors import DeviceError, InputError
from xrayfeed.protocol.layout import tuple_bytes
from xrayfeed.protocol.runs import RECIPE, SUMMARY
from xrayfeed.protocol.splits import VALIDATION_START
from xrayfeed.protocol.support.files import claimed, write_bytes
from xrayfeed.protocol.support.progress import say
from xrayfeed.trainer.checkpoints import Progress, load_checkpoint, load_optimizer, read_header
from xrayfeed.trainer.data.feed import Feed, held_out
from xrayfeed.trainer.data.fixed import FixedSet
from xrayfeed.trainer.data.ranks import largest, rank_and_count
from xrayfeed.trainer.data.real import RealSet
from xrayfeed.trainer.data.sources import Tensors
from xrayfeed.trainer.evaluation.scoring import check_same_images, evaluate
from xrayfeed.trainer.evaluation.worst_cases import WorstCases
from xrayfeed.trainer.networks.base import Network
from xrayfeed.trainer.networks.building import build_network
from xrayfeed.trainer.networks.own_parts import NO_OWN_PARTS, OwnParts
from xrayfeed.trainer.training import run_folder
from xrayfeed.trainer.training.augmentation import Augmentation, OwnAugmentationStep
from xrayfeed.trainer.training.learner import Learner
from xrayfeed.trainer.training.loop import TrainingLoop

_MAX_VALIDATION_BYTES = 2**33
_MOST_CHANGES_SHOWN = 10
_GO_FURTHER = "to train on, raise `steps`, and `minutes` or training.patience if that ended it"


class TrainingRun:
    """Checks all that can be refused, and makes the validation set, before `fit` writes a file."""

    def __init__(
        self,
        stream: Feed,
        start: Network | None = None,
        resume: Path | None = None,
        allow_changes: bool = False,
        seen_images: Sequence[str] = (),
        own: OwnParts = NO_OWN_PARTS,
    ) -> None:
        """Training starts from the weights of `start`, or goes on from the checkpoint `resume`.

        `seen_images` are those of the checkpoint that `start` is from.
        """
        self._stream, self._resumed, self._changed = stream, resume, False
        self._own = own
        recipe, state = stream.recipe, stream.state_dict()
        tuples = recipe.training.validation_tuples
        most = _MAX_VALIDATION_BYTES // tuple_bytes(recipe)
        if tuples > most:
            raise InputError(
                f"training.validation_tuples = {tuples}: they are kept in memory, "
                f"and 8 GiB hold at most {most} of this recipe's"
            )
        fixed = None if isinstance(stream, RealSet) else recipe.training.fixed_tuples
        self._fresh = not (fixed or isinstance(stream, RealSet))
        self.progress = Progress(
            seed=stream.seed,
            next_index=state["next_index"] + (fixed or 0),
            real_images=state.get("real_images"),
            own_parts=own.names,
            seen_images=stream.seen if isinstance(stream, RealSet) else list(seen_images),
        )
        if resume:
            self._go_on_from(resume, allow_changes)
            start = load_checkpoint(resume, own).network
        torch.manual_seed(stream.seed)
        network = build_network(recipe, not start, own)
        if start:
            _take_weights(network, start)
        change = own.augmentation
        augmentation = Augmentation(recipe) if change is None else OwnAugmentationStep(change)
        self.validation: list[Tensors] = []
        if not rank_and_count()[0]:
            made = held_out(stream, VALIDATION_START, tuples, "Making the validation set")
            self.validation = [{name: t.cpu() for name, t in batch.items()} for batch in made]
            if not start:
                network.standardise_like(self.validation)
        self._learner = Learner(network, augmentation, stream.device)
        if resume and start and start.recipe.training.optimizer == recipe.training.optimizer:
            self._learner.load_optimizer_state(load_optimizer(resume))
        if self.progress.loss_scale:
            self._learner.scaler.load_state_dict(self.progress.loss_scale)
        self._data: Feed | FixedSet = FixedSet(stream, fixed) if fixed else stream

    def fit(
        self,
        folder: Path,
        on_start: Callable[[], None] = lambda: None,
        on_end: Callable[[dict[str, Any]], None] = lambda summary: None,
        force: bool = False,
    ) -> dict[str, Any]:
        """Train, and score the best checkpoint. Only `force` replaces an earlier run in the folder.

        The two callbacks may write into the folder, since no other trainer can be at work there.
        """
        stream, progress = self._stream, self.progress
        with self._together(), claimed(folder, "trainer"):
            is_own = self._resumed is not None and self._resumed.parent.samefile(folder)
            if is_own and self._resumed and read_header(self._resumed).step != progress.step:
                raise InputError(
                    f"another trainer has gone on in {folder}; resume from there again"
                )
            if not (is_own or force):
                run_folder.refuse_used(folder, stream.job)
            run_folder.prepare(folder, is_own)
            if self._changed:
                run_folder.set_aside(folder, progress.step, stream.recipe)
            stream.job.save(folder / RECIPE)
            if not is_own:
                run_folder.drop_unused_models(folder, stream.job)
            loop = TrainingLoop(self._learner, progress, self._fresh)
            loop.lead(folder, self.validation)
            on_start()
            first_step = progress.step
            loop.run(self._batches())
            if progress.step == first_step:
                say(f"The run had ended already; {_GO_FURTHER}.")
            best = load_checkpoint(folder, self._own).network
            # A user's own module is left with the weights that are scored.
            self._learner.network.eval().load_state_dict(best.state_dict())
            self.worst, tuples = WorstCases(), stream.recipe.training.validation_tuples
            is_tested = not isinstance(stream, RealSet) or stream.has_test_set
            self.score = evaluate(best, stream, tuples, self.worst) if is_tested else None
            summary = {
                **(self.score.result() if self.score else {"tuples": 0}),
                "steps": progress.step,
                "best_step": loop.best_step,
                "tuples_trained": progress.tuples,
                "training_s": progress.trained_s,
                "wait_share": progress.wait_share,
                "device": str(stream.device),
                "ranks": rank_and_count()[1],
                "tuples_by_worker": stream.tuples_by_worker,
            }
            write_bytes(folder / SUMMARY, json.dumps(summary, indent=2).encode())
            on_end(summary)
        return summary

    def follow(self) -> None:
        """What the other ranks do while the first one runs `fit`."""
        with self._together():
            TrainingLoop(self._learner, self.progress, self._fresh).run(self._batches())

    @contextmanager
    def _together(self) -> Iterator[None]:
        # After this, every rank has read the checkpoint, and the first may replace it.
        largest(0)
        try:
            if rank_and_count()[1] > 1:
                self._learner.share()
            yield
        except torch.OutOfMemoryError:
            size = self._stream.recipe.training.batch_size
            raise DeviceError(
                f"the GPU is out of memory at training.batch_size = {size}; lower it"
            ) from None

    def _go_on_from(self, checkpoint: Path, allow_changes: bool) -> None:
        saved = read_header(checkpoint)
        changes = run_folder.changes(saved, self._stream)
        for role in OwnParts._fields:
            before, now = (each.get(role) for each in (saved.own_parts, self._own.names))
            # Whether a network is the same shows in its weights.
            if before != now and not (role == "network" and before and now):
                changes.append(f"`{role}` was {before or 'not given'} and is {now or 'not given'}")
        if changes and not allow_changes:
            lines = "".join(f"\n  {change}" for change in changes[:_MOST_CHANGES_SHOWN])
            raise InputError(
                f"{checkpoint} was trained otherwise; undo this, or pass "
                f"`allow_changes=True`:{lines}"
            )
        settings = self._stream.recipe.training
        if saved.step > settings.steps or (changes and saved.share_of(settings) >= 1):
            raise InputError(f"the run is at step {saved.step:,}, with none left; {_GO_FURTHER}")
        self._changed = bool(changes)
        own: dict[str, Any] = {"seed": self.progress.seed, "real_images": self.progress.real_images}
        own |= {"own_parts": self.progress.own_parts}
        own |= {"seen_images": sorted({*saved.seen_images, *self.progress.seen_images})}
        next_index = max(saved.next_index, self.progress.next_index)
        self.progress = Progress.model_validate(dict(saved) | own | {"next_index": next_index})

    def _batches(self) -> Iterator[Tensors]:
        self._data.seek(self.progress.next_index if self._fresh else self.progress.tuples)
        return iter(self._data)


def _take_weights(network: Network, start: Network) -> None:
    check_same_images(start, network.recipe)
    try:
        network.load_state_dict(start.state_dict())
    except RuntimeError:
        theirs = start.recipe.training
        raise InputError(
            f"the run to go on from has another network ({theirs.network}), task ({theirs.task}) "
            "or number of classes; train with its recipe.toml"
        ) from None
