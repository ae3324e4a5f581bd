"""Makes the base image of the container tests: Debian with Python 3.11 and a folder of wheels.

It needs only the standard library, so `.ci/run` can run it while it installs everything else.

    python3 tests/support/base_image.py NAME
"""

import platform
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[2]
run = partial(subprocess.run, check=True)


def build(name):
    """Its pip installs only from that folder. Every image built on it has `name` as a label."""
    with TemporaryDirectory() as folder:
        tree = Path(folder)
        debian = ["debootstrap", "--variant=minbase", "--include=python3-venv", "bookworm", tree]
        run(debian, stdout=subprocess.DEVNULL)
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", tree / "wheels"]
        download += ["--only-binary=:all:", "--python-version=3.11", "setuptools"]
        tags = [f"manylinux_2_{minor}" for minor in range(5, 37)] + ["manylinux2014"]
        download += [f"--platform={tag}_{platform.machine()}" for tag in tags]
        for extra in ("train", "cuda"):
            run([*download, *requirements(extra)])
        (tree / "etc/pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")
        tree.chmod(0o755)
        with subprocess.Popen(["tar", "-C", tree, "-c", "."], stdout=subprocess.PIPE) as tar:
            run(["docker", "import", f"--change=LABEL {name}=1", "-", name], stdin=tar.stdout)


def requirements(extra):
    # Not `.[extra]`, which would write into the checkout while pip installs from it.
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return [*project["dependencies"], *project["optional-dependencies"][extra]]


if __name__ == "__main__":
    build(sys.argv[1])
