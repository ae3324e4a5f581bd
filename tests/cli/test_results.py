"""No result is lost to another command, and none outlives what it was made from."""

import errno
import resource
import signal

import numpy as np
import pytest

from xrayfeed.generator.export import dataset
from xrayfeed.generator.io.volumes import write_volume
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.support.files import reserved, write_bytes
from xrayfeed.trainer import TupleStream
from xrayfeed.trainer.training.run import TrainingRun

TRAIN = "train", "r.toml", "-o", "run", "--workers", 0


@pytest.fixture
def recipe(tiny, tmp_path):
    made = load_recipe(
        tiny, {"training": {"network": "compact", "steps": 2, "validation_tuples": 4}}
    )
    Job.load(made).save(tmp_path / "r.toml")
    return made


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_later_of_two_trainers_is_refused(recipe, tmp_path):
    first, second = (TrainingRun(TupleStream(recipe, 2, seed, workers=0)) for seed in range(2))
    first.fit(folder := tmp_path / "run")
    kept = files(folder)
    for run in (second, first):
        with pytest.raises(InputError, match="exists; choose another name"):
            run.fit(folder)
    assert files(folder) == kept


def test_the_later_of_two_exports_is_refused(recipe, tmp_path, monkeypatch):
    def export(seed):
        return dataset.export_tuples(recipe, tmp_path / "set", "npz", range(2), seed, "cpu", False)

    def loading_while_another_exports(*arguments):
        monkeypatch.undo()
        export(seed=1)
        return dataset.TupleSource(*arguments)

    monkeypatch.setattr(dataset, "TupleSource", loading_while_another_exports)
    with pytest.raises(InputError, match="another seed"):
        export(seed=0)
    assert export(seed=1)["written"] == 0


def test_a_result_that_appeared_meanwhile_is_kept(tmp_path):
    with reserved([path := tmp_path / "a.tif"], False):
        with pytest.raises(InputError, match="another command is writing"), reserved([path], True):
            pass
        write_bytes(path, b"first")
    with pytest.raises(InputError, match="exists"), reserved([path], False):
        write_bytes(path, b"second")
    assert files(tmp_path) == {path: b"first"}


def test_force_leaves_nothing_of_the_old_run_and_all_of_the_users(run, recipe, tmp_path):
    run(*TRAIN)
    fresh = set(files(folder := tmp_path / "run"))
    stale = (
        "limits/pod.csv",
        "limits/pod.png",
        "evaluation-1/example.png",
        "models/0123456789abcdef.npz",
    )
    for name in (*stale, "raw.onnx", "limits/notes.txt", "models/mine.npz"):
        write_bytes(folder / name, b"xrayfeed-onnx")
    run(*TRAIN, "--force")
    added = {
        str(p.relative_to(folder))
        for p in files(folder).keys() - fresh
        if "tensorboard" not in p.parts
    }
    assert (
        added == {"limits/notes.txt", "models/mine.npz"} and not (folder / "evaluation-1").exists()
    )


def test_an_export_keeps_no_file_of_another_seed_and_none_that_is_damaged(run, recipe, tmp_path):
    export, folder = ("export", "r.toml", "--format", "coco", "--tuples"), tmp_path / "export"
    run(*export, 9, "--seed", 1)
    # As after a kill, the list lacks the last files.
    (folder / "tuples.jsonl").write_text("")
    run(*export, 4, "--force")
    whole = files(folder)
    images = sorted((folder / "images").iterdir())
    assert len(images) == 4
    images[2].write_bytes(bytes(len(whole[images[2]])))
    assert run(*export, 4)["written"] == 2 and files(folder) == whole


@pytest.mark.parametrize("left", [[], ["recipe.toml"], ["last.safetensors"]])
def test_a_trainer_that_was_killed_at_its_start_starts_again(run, recipe, tmp_path, left):
    run(*TRAIN)
    kept = {name: (tmp_path / "run" / name).read_bytes() for name in left}
    ways = [("r.toml", "-o", "a"), *[("b",)] * bool(left)]
    for way in ways:
        for name, data in (kept | {".0123abcd-last.safetensors": b"cut"}).items():
            write_bytes(tmp_path / way[-1] / name, data)
        assert run("train", *way, "--resume", "--workers", 0)["steps"] == 2
        assert (tmp_path / way[-1] / "recipe.toml").exists() and not list(
            (tmp_path / way[-1]).glob(".*")
        )


def test_a_users_own_recipe_is_not_taken_for_a_killed_trainers(run, recipe, tmp_path):
    write_bytes(tmp_path / "run" / "recipe.toml", b"# mine\n" + (tmp_path / "r.toml").read_bytes())
    assert "has no last.safetensors" in run(*TRAIN, "--resume", fails=True)


@pytest.mark.parametrize("name", ["v.tif", "v.npy", "v.nrrd", "v.nii", "v.nii.gz"])
def test_a_write_that_finds_no_room_names_its_file(tmp_path, name):
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError, match=f"cannot write.*{tmp_path / name}") as raised:
            write_volume(
                tmp_path / name,
                np.random.default_rng(0).random((80, 80, 80), np.float32),
                1,
                (0, 0, 0),
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert raised.value.errno in (errno.EFBIG, errno.EIO) and not list(tmp_path.iterdir())


def test_an_oversized_tuple_is_given_with_its_limit():
    size = {"scanner.rows": 8192, "scanner.columns": 8192, "contaminants.counts": [[0, 64]]}
    with pytest.raises(InputError, match=r"takes \d.*GiB, and the limit is 4 GiB"):
        TupleStream(load_recipe("conveyor", size | {"labels": ["instances"]}), 1, workers=0)
