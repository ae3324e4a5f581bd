"""The training loop: steps, schedule, validation and checkpoints, alike on every rank."""

import math
import time
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from xrayfeed.protocol.errors import InputError, WireError
from xrayfeed.protocol.runs import BEST, CURVES, LAST
from xrayfeed.protocol.support.progress import say
from xrayfeed.trainer.checkpoints import Progress, load_checkpoint, save_checkpoint
from xrayfeed.trainer.data.ranks import largest, rank_and_count
from xrayfeed.trainer.data.sources import Tensors
from xrayfeed.trainer.training.learner import Learner
from xrayfeed.trainer.training.signals import Stops
from xrayfeed.trainer.training.training_log import TrainingLog

_WARM_UP_SHARE = 0.05
_WARM_UP_MOST_STEPS = 500


class TrainingLoop:
    def __init__(self, learner: Learner, progress: Progress, fresh: bool) -> None:
        """`fresh` says that batches use up indices, which those of a fixed set do not."""
        self._learner, self._progress, self._fresh = learner, progress, fresh
        self._settings = learner.network.recipe.training
        self._every = min(self._settings.validate_every, self._settings.steps)
        self._rank, self._ranks = rank_and_count()
        self._validated_step, self._diverged = -1, False
        self._best_loss, self.best_step = math.inf, progress.step
        self._lapped_s = 0.0

    def lead(self, folder: Path, validation: list[Tensors]) -> None:
        """The first rank validates and writes. From now on, the folder can be resumed."""
        self._folder, self._validation = folder, validation
        if (folder / BEST).exists():
            best = load_checkpoint(folder, self._learner.network.own)
            self._best_loss = self._learner.score(best.network, validation).result()["loss"]
            self.best_step = best.step
        self._save()

    def run(self, batches: Iterator[Tensors]) -> None:
        """Train to the end. Whatever stops it earlier, the last whole step is saved."""
        progress, steps = self._progress, self._settings.steps
        shown = nullcontext() if self._rank else TrainingLog(self._folder / CURVES, progress, steps)
        with Stops() as stops, shown as log:
            self._lap_s()
            try:
                while self._step(batches, stops, log):
                    if log and progress.step % self._every == 0:
                        self._validate(log)
                if log and self._validated_step != progress.step:
                    self._validate(log)
            except BaseException:
                if log:
                    self._leave()
                raise
        if log and self._best_loss == math.inf:
            rate = self._settings.learning_rate
            raise InputError(f"training diverged at training.learning_rate = {rate}; lower it")

    def _save(self) -> None:
        learner, progress = self._learner, self._progress
        progress.loss_scale = learner.scaler.state_dict()
        save_checkpoint(self._folder / LAST, learner.network, progress, learner.optimizer_state())
        self._saved_step = progress.step

    def _step(self, batches: Iterator[Tensors], stops: Stops, log: TrainingLog | None) -> bool:
        progress, began_s = self._progress, time.perf_counter()
        share_done, failure = self._share_done(), None
        try:
            with stops.heeded():
                batch = next(batches) if share_done < 1 else {}
        except BaseException as error:
            failure = error
        # Ranks have their own clocks and troubles, and must still take the same steps.
        waited_s = time.perf_counter() - began_s
        share_done, waited_s, failed = largest(share_done, waited_s, failure is not None)
        if failed:
            with stops.heeded():
                raise failure or WireError("another rank has stopped; its output says why")
        if share_done >= 1:
            return False
        size = len(batch["image"])
        key = progress.seed, progress.tuples + self._rank * size
        loss = self._learner.step(batch, self._rate(share_done), key)
        progress.step += 1
        progress.tuples += size * self._ranks
        progress.next_index += size * self._ranks * self._fresh
        progress.waited_s += waited_s
        progress.trained_s += self._lap_s()
        self._learner.is_whole = True
        if log:
            log.stepped(loss, share_done)
        return True

    def _validate(self, log: TrainingLog) -> None:
        learner, progress = self._learner, self._progress
        progress.trained_s += self._lap_s()
        score = learner.score(learner.network, self._validation)
        result = score.result()
        self._validated_step, self._diverged = progress.step, not math.isfinite(result["loss"])
        if result["loss"] < self._best_loss:
            self._best_loss, self.best_step = result["loss"], progress.step
            save_checkpoint(self._folder / BEST, learner.network, progress, {})
        if not self._diverged:
            self._save()
        log.validated(result, score.headline)
        progress.validated_s += self._lap_s()

    def _lap_s(self) -> float:
        last_s, self._lapped_s = self._lapped_s, time.perf_counter()
        return self._lapped_s - last_s

    def _leave(self) -> None:
        if self._learner.is_whole and not self._diverged and self._saved_step < self._progress.step:
            self._save()
        say(
            f"Stopped, with step {self._saved_step:,} saved in {self._folder}. "
            "The same again with `resume=True` goes on from there."
        )

    def _share_done(self) -> float:
        progress, settings = self._progress, self._settings
        stale = progress.step // self._every - self.best_step // self._every
        if not self._rank and (self._diverged or stale >= settings.patience):
            return 1
        return progress.share_of(settings)

    def _rate(self, share_done: float) -> float:
        settings, step = self._settings, self._progress.step + 1
        if settings.constant_rate or settings.optimizer == "sgd":
            return settings.learning_rate
        ahead = max(share_done, step / settings.steps)
        warmed = min(max(ahead / _WARM_UP_SHARE, step / _WARM_UP_MOST_STEPS), 1)
        return settings.learning_rate * warmed * (1 + math.cos(math.pi * share_done)) / 2
