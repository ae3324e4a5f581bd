"""Builds the images and runs `docker compose up`, with no registry and no network in the build."""

import json
import os
import shutil
import subprocess
import uuid
from functools import partial
from pathlib import Path

import pytest
from safetensors.torch import load_file

from support.base_image import build as build_base_image
from support.processes import wait_until
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.trainer.checkpoints import read_header

pytestmark = [pytest.mark.containers, pytest.mark.timeout(1500)]

ROOT = Path(__file__).parents[1]
OWNER = 4321


def run(*command, **options):
    return subprocess.run(command, check=True, cwd=ROOT, **options)


def works(*command):
    found = shutil.which(command[0])
    return found and subprocess.run(command, capture_output=True).returncode == 0


@pytest.fixture(scope="module")
def compose_command():
    if not works("docker", "info"):
        pytest.skip("there is no Docker engine")
    if os.geteuid() != 0 or not shutil.which("debootstrap"):
        pytest.skip("the base image is made with debootstrap, which must be there and run as root")
    for command in (["docker", "compose"], ["docker-compose"]):
        if works(*command, "ls"):
            return command
    pytest.skip("there is no Docker Compose of version 2 or later")


@pytest.fixture(scope="module")
def base_image(compose_command):
    if not (name := os.environ.get("XRAYFEED_TEST_BASE_IMAGE")):
        build_base_image(name := f"xrayfeed-test-base-{uuid.uuid4().hex[:8]}")
    yield name
    # Every image built on it inherits the label.
    run("docker", "image", "prune", "--all", "--force", f"--filter=label={name}")


@pytest.fixture(scope="module")
def runs(tmp_path_factory, compose_command):
    folder = tmp_path_factory.mktemp("runs")
    os.chown(folder, OWNER, OWNER)
    return folder


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    os.chown(folder, OWNER, OWNER)
    return folder


@pytest.fixture(scope="module")
def compose(compose_command, base_image, runs, models):
    project = f"xrayfeed-test-{uuid.uuid4().hex[:8]}"
    environment = os.environ | {"BASE_IMAGE": base_image, "RUNS": str(runs), "MODELS": str(models)}

    def call(*arguments, recipe="", **options):
        chosen = environment | {"RECIPE": recipe}
        return run(*compose_command, "-p", project, *arguments, env=chosen, **options)

    yield call
    call("down", "--volumes")


def inspect(container):
    return json.loads(run("docker", "inspect", container, capture_output=True).stdout)[0]


def inside(container, *command):
    return run("docker", "exec", container, *command, stdout=subprocess.PIPE).stdout


def crash(container):
    """Docker takes its own `kill` for a wish to stop, and would not restart the container."""
    script = "import psutil; [each.kill() for each in psutil.Process(1).children()]"
    subprocess.run(["docker", "exec", container, "python", "-c", script])
    wait_until(
        lambda: inspect(container)["RestartCount"] and inspect(container)["State"]["Running"]
    )


def test_two_generators_feed_a_trainer_that_leaves_its_run_on_the_host(compose, runs):
    compose("up", "--scale", "generator=2", "--exit-code-from", "trainer")

    [folder] = runs.iterdir()
    summary = json.loads((folder / "summary.json").read_text())
    print(summary)
    assert summary["accuracy"] >= 0.8
    shared_memory = ["--entrypoint", "df", "trainer", "--output=size", "-m", "/dev/shm"]
    assert (
        compose("run", "--rm", "-T", *shared_memory, stdout=subprocess.PIPE).stdout.split()[-1]
        == b"64"
    )
    by_container = {name.split("/")[0]: n for name, n in summary["tuples_by_worker"].items()}
    assert len(by_container) == 2
    assert min(by_container.values()) > 0.2 * summary["tuples_trained"]
    for name in ("preview.png", "best.safetensors", "last.safetensors"):
        assert (folder / name).stat().st_uid == OWNER

    command = ["evaluate", f"runs/{folder.name}", "--endpoint", "generator", "--json"]
    scored = compose("run", "--rm", "-T", "trainer", *command, stdout=subprocess.PIPE)
    assert json.loads(scored.stdout)["accuracy"] >= 0.8

    # Generators have no home folder and no way out, and must still make spectra.
    command = ["bench", "demo-ct", "--endpoint", "generator", "--seconds", "1", "--json"]
    timed = compose("run", "--rm", "-T", "trainer", *command, stdout=subprocess.PIPE)
    assert json.loads(timed.stdout)["tuples_per_s"] > 0


def test_training_is_the_same_while_containers_come_go_crash_and_are_cut_off(
    compose, runs, models, tiny
):
    training = {"network": "compact", "steps": 10**7, "constant_rate": True, "batch_size": 8}
    # Validating so often keeps the steps few, which the calm run at the end has to repeat.
    training |= {"validate_every": 5, "validation_tuples": 600, "patience": 10**7}
    Job.load(load_recipe(tiny, {"training": training})).save(models / "tiny.toml")
    call = partial(compose, recipe="models/tiny.toml")

    def containers(service):
        return call("ps", "--quiet", service, capture_output=True, text=True).stdout.split()

    def step():
        return max((read_header(path).step for path in runs.glob("tiny-*/last.*")), default=0)

    def goes_on():
        before = step()
        wait_until(lambda: step() > before + 20, 120)

    def made_by(container):
        ran = ["docker", "exec", container, "xrayfeed", "status", "--json"]
        status = json.loads(subprocess.run(ran, capture_output=True).stdout or '{"workers": []}')
        return sum(worker["tuples"] for worker in status["workers"])

    def delivers(container):
        before = made_by(container)
        wait_until(lambda: made_by(container) > before + 50, 120)

    call("up", "--detach")
    goes_on()
    first_two = containers("generator")
    call("up", "--detach", "--no-recreate", "--scale", "generator=3", "generator")
    [third] = set(containers("generator")) - set(first_two)
    delivers(third)

    crash(first_two[0])
    goes_on()
    delivers(first_two[0])

    [network] = inspect(third)["NetworkSettings"]["Networks"]
    run("docker", "network", "disconnect", network, third)
    goes_on()
    run("docker", "network", "connect", "--alias", "generator", network, third)
    delivers(third)

    call("up", "--detach", "--no-recreate", "--scale", "generator=1", "generator")
    goes_on()
    [trainer], [generator] = containers("trainer"), containers("generator")
    crash(trainer)
    goes_on()

    wait_until(lambda: inspect(generator)["State"]["Health"]["Status"] == "healthy", 60)
    assert not inspect(generator)["HostConfig"]["PortBindings"]
    facts = "import importlib.util as u, os; print(os.getuid() > 0, u.find_spec('torch'))"
    facts += "; assert not u.find_spec('SimpleITK')"
    assert inside(generator, "python", "-c", facts) == b"True None\n"
    assert b"/kernels-" in inside(generator, "find", "/cache")
    scrape = "import urllib.request as r; print(r.urlopen('http://generator:9555').read())"
    assert b"xrayfeed_worker_tuples_total" in inside(
        trainer, "env", "no_proxy=*", "python", "-c", scrape
    )

    call("stop", "trainer")
    assert inspect(trainer)["State"]["ExitCode"] == 143
    [disturbed] = runs.glob("tiny-*")
    command = ["train", "models/tiny.toml", "-o", "runs/calm", "--steps", str(step())]
    command += ["--set", "training.validate_every=1000000"]
    call("run", "--rm", "-T", "trainer", *command, "--endpoint", "generator", capture_output=True)
    a, b = (load_file(folder / "last.safetensors") for folder in (disturbed, runs / "calm"))
    assert a.keys() == b.keys() and all(a[name].equal(b[name]) for name in a)


def test_the_gpu_variant_builds_and_will_not_fall_back_to_the_cpu(compose):
    files = ["-f", "compose.yaml", "-f", "compose.gpu.yaml"]
    config = json.loads(compose(*files, "config", "--format=json", capture_output=True).stdout)
    for service in config["services"].values():
        assert service["deploy"]["resources"]["reservations"]["devices"][0]["driver"] == "nvidia"
    generator = config["services"]["generator"]
    compose(*files, "build", "generator")
    start = ["docker", "run", "--rm", "--network=none"]
    imports = "import xrayfeed.generator.radiographs.kernels.gpu, xrayfeed.generator.tomograms.gpu"
    imports += "; from cupy.cuda import cufft"
    run(*start, "--entrypoint=python", generator["image"], "-c", imports)
    variables = [f"--env={name}={value}" for name, value in generator["environment"].items()]
    without_gpu = subprocess.run(
        [*start, *variables, generator["image"], "serve"], capture_output=True, timeout=60
    )
    assert b"0 NVIDIA GPUs are visible" in without_gpu.stderr
