"""A wheel, a git URL and the cuda12 extra, each in a new environment outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[1]
# Root writes to what is read-only, unless it gives up that right.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)


def run(*command, **options):
    return subprocess.run(list(map(str, command)), text=True, **{"check": True} | options)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """With the working tree's files, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("protocol", "generator", "trainer", "xrayfeed"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = "git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "A copy"]):
        run(*git, *step)
    return folder


def test_the_cuda12_extra_compiles_for_old_cards(repository, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    tools = "pytest", "pytest-timeout", "hypothesis"
    run(python, "-m", "pip", "install", "-q", "--no-compile", f"{repository}[cuda12]", *tools)
    tests = (
        "-m",
        "pytest",
        "-v",
        "-m",
        "slow",
        "-p",
        "no:cacheprovider",
        "tests/gpu/test_compilation.py",
    )
    printed = run(python, *tests, cwd=ROOT, stdout=subprocess.PIPE, check=False).stdout
    assert "[sm_61] PASSED" in printed and "[sm_70] PASSED" in printed, printed


@pytest.mark.parametrize(("way", "preset"), [("wheel", "demo"), ("git", "demo-ct")])
def test_it_serves_without_torch_and_trains_with_it(repository, tmp_path, way, preset):
    source, home, work = f"git+{repository.as_uri()}", tmp_path / "env", tmp_path / "work"
    if way == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, repository)
        [source] = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", home)
    run(home / "bin" / "pip", "install", "-q", "--no-compile", source)
    [packages] = home.glob("lib/*/site-packages")
    assert list(packages.glob("xrayfeed-*/licenses/LICENSE")) and not (packages / "torch").exists()
    (borrowed := packages / "borrowed.pth").touch()
    run("chmod", "-R", "a-w", home)
    assert run(*UNPRIVILEGED, "touch", packages / "probe", check=False).returncode
    work.mkdir()
    command = [*UNPRIVILEGED, home / "bin" / "xrayfeed"]
    there = {"cwd": work, "env": os.environ | {"XRAYFEED_CACHE": str(tmp_path / "cache")}}

    def xrayfeed(*arguments):
        return json.loads(
            run(*command, *arguments, "--json", stdout=subprocess.PIPE, **there).stdout
        )

    assert xrayfeed("export", preset, "--tuples", 4)["written"] == 4
    for arguments, extra in (
        (["train", preset], "train"),
        (["serve", "--ray=auto", "--trusted-network"], "ray"),
    ):
        refused = run(*command, *arguments, check=False, capture_output=True, **there)
        assert f"pip install 'xrayfeed[{extra}]'" in refused.stderr
    serve = [*command, "serve", "--port=0", "--json"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, **there) as pool:
        try:
            endpoint = "--endpoint", json.loads(pool.stdout.readline())["endpoints"][0]
            assert xrayfeed("bench", preset, "--seconds", 0.2, *endpoint)["tuples_per_s"] > 0
            # The `train` extra is several GB, so it is lent by the environment of the tests.
            borrowed.chmod(0o644)
            borrowed.write_text(sysconfig.get_path("purelib"))
            short = "--steps", 5, "--set", "training.validation_tuples=8"
            assert xrayfeed("train", preset, "-o", "run", *short, *endpoint)["steps"] == 5
        finally:
            pool.terminate()
    assert (work / "run" / "report.html").exists()
    run("chmod", "-R", "u+w", home)
    shutil.rmtree(home)
