"""Trainers that are killed, stopped, starved and multiplied, as real processes."""

import hashlib
import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from support.processes import free_port, heed_ctrl_c, is_running, serving, wait_until
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.trainer.checkpoints import load_checkpoint

WATCHED = Path(__file__).parents[1] / "support" / "watched_train.py"
SIZE = 4


@pytest.fixture
def trainer(tmp_path, tiny):
    """Starts `xrayfeed train`. The process's `seen(rank)` gives its steps so far."""
    training = {"network": "compact", "batch_size": SIZE, "steps": 10**6, "patience": 10**6}
    training |= {"validate_every": 10, "validation_tuples": 8}
    Job.load(load_recipe(tiny, {"training": training})).save(tmp_path / "tiny.toml")
    notes = (tmp_path / f"seen{number}" for number in range(99))

    @contextmanager
    def start(*arguments, ranks=1):
        note, command = next(notes), [sys.executable]
        if ranks > 1:
            command += ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
            command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        command += [WATCHED, "train", *map(str, arguments), "--json", "--device=cpu"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        environment = os.environ | {"SEEN": str(note)}

        def seen(rank=0):
            path = note.with_suffix(f".{rank}")
            return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []

        with subprocess.Popen(
            command, cwd=tmp_path, env=environment, preexec_fn=heed_ctrl_c, **pipes
        ) as process:
            process.seen = seen
            process.reach = lambda steps: wait_until(
                lambda: len(seen()) >= steps or process.poll() is not None, 200
            )
            try:
                yield process
            finally:
                process.terminate()

    return start


def unbroken(tiny, first, end):
    source = TupleSource(tiny, "cpu")
    images = {start: source.generate(0, start, SIZE)["image"] for start in range(first, end, SIZE)}
    return [[start, hashlib.sha256(each.tobytes()).hexdigest()] for start, each in images.items()]


def last_of(tmp_path):
    [path] = tmp_path.glob("runs/*/last.safetensors")
    return load_checkpoint(path)


@pytest.mark.slow
def test_a_run_goes_on_after_a_kill_with_two_ranks_and_after_ctrl_c(trainer, tmp_path, tiny):
    with trainer("tiny.toml", "--resume", "--workers", 1) as killed:
        killed.reach(25)
        [worker] = psutil.Process(killed.pid).children()
        killed.kill()
    wait_until(lambda: not is_running(worker.pid))
    saved = last_of(tmp_path)
    assert saved.step >= 20 and saved.next_index == SIZE * saved.step
    steps = killed.seen()[: saved.step]

    [folder] = tmp_path.glob("runs/*")
    with trainer(folder, "--resume", "--steps", saved.step + 15, "--workers", 0, ranks=2) as pair:
        output, errors = pair.communicate()
    assert pair.returncode == 0, errors
    summary = json.loads(output)
    assert (summary["ranks"], summary["tuples_trained"]) == (2, SIZE * (saved.step + 2 * 15))
    for one, other in zip(pair.seen(0), pair.seen(1), strict=True):
        assert one[2] == other[2], "the ranks' weights are the same"
        steps += [one, other]

    with trainer("tiny.toml", "-o", folder, "--resume", "--workers", 2) as stopped:
        stopped.reach(3)
        workers = psutil.Process(stopped.pid).children()
        stopped.send_signal(signal.SIGINT)
        errors = stopped.communicate()[1]
    assert stopped.returncode == 130 and "Traceback" not in errors and "--resume" in errors
    assert len(workers) == 2 and not any(is_running(each.pid) for each in workers)
    steps += stopped.seen()
    assert [step[:2] for step in steps] == unbroken(tiny, 0, last_of(tmp_path).next_index)


@pytest.mark.slow
def test_a_trainer_that_loses_its_generators_says_so_saves_and_fails(trainer, tmp_path):
    with serving("--workers", 1) as server:
        where = ["--endpoint", server.endpoint, "--timeout-s", 8]
        with trainer("tiny.toml", "--set", "training.validate_every=9999", *where) as starved:
            starved.reach(3)
            server.terminate()
            errors = starved.communicate()[1]
    assert starved.returncode == 1 and "Traceback" not in errors
    assert f"waiting up to 8 s for a generator at {server.endpoint}" in errors
    assert f"no tuple from {server.endpoint} in 8 s" in errors
    assert last_of(tmp_path).step == len(starved.seen()) >= 3


@pytest.mark.slow
def test_sigterm_to_one_rank_stops_both_at_the_same_step(trainer, tmp_path, service):
    with trainer("tiny.toml", "--endpoint", service.endpoint, ranks=2) as pair:
        pair.reach(3)
        ranks = {each.environ()["RANK"]: each for each in psutil.Process(pair.pid).children()}
        ranks["1"].terminate()
        errors = pair.communicate()[1]
    assert pair.returncode and "Stopped, with step" in errors
    assert last_of(tmp_path).step == len(pair.seen(0)) == len(pair.seen(1))
