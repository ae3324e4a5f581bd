"""No tuple and no object is in two of training, validation and test."""

import json

import numpy as np
import pytest
import torch

from support.scans import BALLS, counts, depths, rig, write_series
from xrayfeed.generator.scans.inspection.labelled import read_labelled
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.splits import SPLITS, TEST_START, VALIDATION_START
from xrayfeed.trainer import TupleStream
from xrayfeed.trainer.data.real import RealSet

STARTS = 0, VALIDATION_START, TEST_START
RANDOM_ANGLES = np.random.default_rng(0).uniform(0, 360, (3, 12))
# With these, an image shows only which object it is of.
STILL = {"deformation.volumes": 6, "noise": None, "scanner.angle_deg": 0}


def test_each_split_has_tuples_and_objects_of_its_own(tiny):
    recipe, objects = load_recipe(tiny, STILL), []
    for split, start in zip(SPLITS, STARTS, strict=True):
        stream = TupleStream(recipe, 12, split=split, start=2, workers=0)
        batch = next(iter(stream))
        assert batch["index"][0] == start + 2 == next(stream.take(2, 1))["index"]
        objects.append({image.numpy().tobytes() for image in batch["image"]})
    assert list(map(len, objects)) == [6, 12, 12] and len(set.union(*objects)) == 30
    with pytest.raises(InputError, match='pass split="test"'):
        TupleStream(recipe, workers=0).load_state_dict(stream.state_dict())


def test_a_model_can_be_kept_for_one_split(tiny):
    [model] = tiny.model_dump(exclude_none=True)["object"]["models"]
    models = [model, model | {"variant": 1, "split": "Test"}, model | {"variant": 2}]
    sampler = TupleSource(load_recipe(tiny, {"object.models": models})).sampler
    drawn = [set(sampler.sample(0, start, 40).scenes["model"]) for start in STARTS]
    assert drawn == [{0, 2}, {0, 2}, {1}]
    with pytest.raises(InputError, match="none left to train on"):
        load_recipe(tiny, {"object.models": models[1:2]})


def test_an_export_takes_a_split_and_keeps_its_own_lists_apart_by_object(run, tiny, tmp_path):
    Job.load(load_recipe(tiny, STILL)).save(tmp_path / "r.toml")
    made = run("export", "r.toml", "--split", "test", "--tuples", 2)
    assert (made["split"], made["start"]) == ("test", TEST_START)
    assert "another split" in run("export", "r.toml", "--tuples", 2, fails=True)
    run("export", "r.toml", "-o", "y", "--format", "yolo", "--tuples", 24)
    train, val = (
        {
            (tmp_path / "y" / name).read_bytes()
            for name in (tmp_path / "y" / part).read_text().split()
        }
        for part in ("train.txt", "val.txt")
    )
    assert len(train) == len(val) == 3 and not train & val


def real_set(tiny, objects, views=3, seed=0, labels=None, **more):
    groups = np.arange(objects * views) // views
    images = np.arange(len(groups), dtype=np.float32)
    batch = {"image": images, "label": groups % 3 if labels is None else labels}
    feed = RealSet(Job.load(tiny), batch, groups, seed, torch.device("cpu"), **more)
    taken = ([each["image"] for each in feed.take(start, 999)] for start in STARTS)
    return feed, [{int(n) // views for each in batches for n in each} for batches in taken]


@pytest.mark.parametrize(("objects", "held"), [(9, 3), (14, 3), (60, 6)])
def test_real_images_fall_into_three_sets_apart_by_object(tiny, objects, held):
    feed, (train, validation, test) = real_set(tiny, objects)
    assert len(validation) == len(test) == held == (objects - len(train)) / 2
    assert all({n % 3 for n in part} == {0, 1, 2} for part in (train, validation, test))
    assert {
        int(n) // 3 for _, each in zip(range(30), feed, strict=False) for n in each["image"]
    } == train
    assert real_set(tiny, objects, seed=1)[1][2] == test


def test_too_few_objects_or_seen_ones_give_no_score_and_a_missing_class_is_refused(tiny):
    feed, (train, _, test) = real_set(tiny, 8)
    assert len(train) == 8 and not test and not feed.has_test_set
    assert not real_set(tiny, 9, seen=real_set(tiny, 9, tested=False)[0].seen)[0].has_test_set
    with pytest.raises(InputError, match="no real image has the class 1 stone"):
        real_set(tiny, 9, labels=np.zeros(27, int))


def views(number, angles_deg):
    body = (0, 0, 0), 14 - 4 * number, 0.04
    return counts(depths(rig(angles_deg), 24, 62, [body, BALLS[1]])[..., 16:47] / 3, seed=number)


@pytest.mark.parametrize("way", ["column", "folders", "series"])
def test_views_of_one_object_are_known_as_such(tiny, tmp_path, way):
    rows = []
    for number in range(3):
        angles_deg = np.arange(12) * 6.0 if way == "series" else RANDOM_ANGLES[number]
        folder = tmp_path / (f"part{number}" if way == "folders" else "")
        write_series(folder, views(number, angles_deg), f"{number}_{{}}.tif")
        paths = sorted(folder.glob(f"{number}_*"))
        rows += [f"{p.relative_to(tmp_path)},0,{str(number) * (way == 'column')}" for p in paths]
    recipe, found = load_recipe(tiny, {"training.task": "classify"}), []
    for ordered in (rows, rows[::-1]):
        (tmp_path / "labels.csv").write_text("\n".join(["file,label,Object", *ordered]))
        found.append(read_labelled(tmp_path, recipe, {"open_beam_count": 20000}))
    assert np.array_equal(found[0].batch["image"], found[1].batch["image"])
    assert found[0].groups.tolist() == [0] * 12 + [1] * 12 + [2] * 12


def test_a_run_on_real_images_is_scored_only_on_objects_that_it_never_saw(run, tiny, tmp_path):
    Job.load(load_recipe(tiny, {"training.network": "compact"})).save(tmp_path / "r.toml")
    run("export", "r.toml", "-o", "real", "--format", "tiff", "--tuples", 30)
    trained = run("train", "r.toml", "-o", "run", "--real", "real", "--steps", 3)
    again = run("evaluate", "run", "real")
    assert (trained["tuples"], again["tuples"], again["left_out"]) == (3, 3, 27)
    assert trained["confusion"] == again["confusion"]
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["loss"] == pytest.approx(
        again["loss"]
    )
