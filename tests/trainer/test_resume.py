from itertools import islice

import numpy as np
import pytest
import safetensors.torch
import torch

from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.support.files import claimed
from xrayfeed.trainer import TupleStream
from xrayfeed.trainer.checkpoints import load_checkpoint, read_header
from xrayfeed.trainer.data.fixed import shuffled_batches
from xrayfeed.trainer.data.real import RealSet
from xrayfeed.trainer.training.learner import Learner
from xrayfeed.trainer.training.run import TrainingRun
from xrayfeed.trainer.training.run_folder import new_folder, unfinished

TRAINING = {
    "network": "compact",
    "steps": 12,
    "batch_size": 4,
    "validate_every": 5,
    "validation_tuples": 8,
    "shift_pixels": 2,
}


@pytest.fixture
def feed(tiny):
    def make(changes=None, seed=0, real=None):
        recipe = load_recipe(tiny, {"training": dict(TRAINING)} | (changes or {}))
        if real is None:
            return TupleStream(recipe, recipe.training.batch_size, seed, workers=0)
        images = TupleSource(recipe).generate(real, 0, 20)
        return RealSet(Job.load(recipe), images, np.arange(20), seed, torch.device("cpu"))

    return make


def break_off(run, folder, steps):
    step, calls = Learner.step, iter(range(steps))

    def failing(*given):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return step(*given)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "step", failing)
        run.fit(folder)
    return folder / "last.safetensors"


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"changes": {"training.optimizer": "muon", "training.gradient_limit": 1}},
        {"changes": {"training.optimizer": "sgd", "training.fixed_tuples": 10}},
        {"real": 0},
    ],
)
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(feed, tmp_path, how):
    whole = TrainingRun(feed(**how)).fit(tmp_path / "whole")
    last = break_off(TrainingRun(feed(**how)), tmp_path / "broken", 7)
    assert read_header(last).step == 7
    resumed = TrainingRun(feed(**how), resume=last).fit(last.parent)
    for name in ("last", "best"):
        paths = [folder / f"{name}.safetensors" for folder in tmp_path.iterdir()]
        a, b = map(safetensors.torch.load_file, paths)
        assert a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)
    assert all(resumed[key] == whole[key] for key in ("loss", "best_step", "tuples_trained"))


def test_a_changed_recipe_is_refused_unless_allowed_and_nothing_is_lost(feed, tmp_path):
    last = break_off(TrainingRun(feed()), tmp_path, 7)
    best = (tmp_path / "best.safetensors").read_bytes()
    brighter = {"noise.open_beam_count": 9000}
    for how, message in (
        ({"changes": brighter}, r"noise.open_beam_count was .* and is \[9000"),
        ({"changes": {"training.batch_size": 8}}, "training.batch_size was 4 and is 8"),
        ({"seed": 1}, "`seed` was 0 and is 1"),
        ({"real": 0}, "`real` was not given"),
    ):
        with pytest.raises(InputError, match=f"`allow_changes=True`:\n  {message}"):
            TrainingRun(feed(**how), resume=last)
    TrainingRun(feed({"training.steps": 99, "description": "longer"}), resume=last)
    for spent in ({"training.steps": 6}, brighter | {"training.steps": 7}):
        with pytest.raises(InputError, match="at step 7, with none left"):
            TrainingRun(feed(spent), resume=last, allow_changes=True)
    with pytest.raises(InputError, match="another network"):
        TrainingRun(feed({"training.network": "test_resnet"}), resume=last, allow_changes=True)

    changes = brighter | {"training.batch_size": 8, "training.optimizer": "sgd"}
    TrainingRun(feed(changes), resume=last, allow_changes=True).fit(tmp_path)
    assert load_checkpoint(last).next_index == 7 * 4 + 5 * 8
    assert (tmp_path / "best-until-step-7.safetensors").read_bytes() == best
    assert load_recipe(tmp_path / "recipe-until-step-7.toml").training.batch_size == 4


def test_only_a_free_unfinished_run_of_the_same_recipe_is_taken_up(feed, tmp_path):
    folders = [new_folder(tmp_path, "run") for _ in range(3)]
    break_off(TrainingRun(feed()), folders[0], 1)
    break_off(TrainingRun(feed(seed=1)), folders[1], 1)
    TrainingRun(feed()).fit(folders[2])
    assert unfinished(tmp_path, feed()) == folders[0]
    with claimed(folders[0], "trainer"):
        assert unfinished(tmp_path, feed()) is None
        with pytest.raises(InputError, match="another trainer is at work"):
            TrainingRun(feed()).fit(folders[0])
    assert read_header(folders[0] / "last.safetensors").step == 1


def test_ranks_share_the_batches_of_a_fixed_set(monkeypatch):
    def batches(count):
        endless = shuffled_batches({"n": torch.arange(10)}, np.arange(10), 3, 0, 6)
        return [batch["n"].tolist() for batch in islice(endless, count)]

    alone = batches(8)
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        assert batches(4) == alone[rank::2]
