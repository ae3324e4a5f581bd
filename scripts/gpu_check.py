"""Runs the GPU tests, the benchmarks, a sweep of launch settings and a minute of training.

It takes under ten minutes, goes on after a failure, and writes all output into one report.
The exit code is 1 if a step failed.
"""

import argparse
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from xrayfeed.generator.compute.devices import choose_devices, survey
from xrayfeed.generator.compute.jit import core_count
from xrayfeed.protocol.errors import XrayfeedError
from xrayfeed.protocol.support.files import unused, write_bytes

ALL_STEPS_S = 575
STEPS = "tests", "doctor", "sweep", "peers", "pools", "host", "training"
_XRAYFEED = sys.executable, "-c", "from xrayfeed.cli.main import main; main()"
_ENDING_S = 6


class Step(NamedTuple):
    name: str
    title: str
    command: list[object]
    # What earlier steps must leave for it. It may use all time that later ones do not need.
    share_s: float
    # Why it cannot run.
    skipped: str = ""


def steps(folder: Path, small: bool) -> Iterator[Step]:
    import torch

    python, cores = sys.executable, core_count()
    radiographs, tomograms = ("demo", "demo-ct") if small else ("avocado", "mg-al")
    no_torch = "" if torch.cuda.is_available() else "PyTorch sees no GPU"
    seconds = 0.2 if small else 1.5

    # One thread each, since the processes together use all cores. With -v, a failed test is named
    # even if the step is stopped.
    tests = ["env", "OMP_NUM_THREADS=1", python, "-m", "pytest", "-v", "--tb=short"]
    tests += ["-p", "no:cacheprovider", "-p", "no:benchmark", "-n", min(max(cores - 2, 2), 14)]
    tests += ["-m", "small_gpu" if small else "gpu and not slow"]
    yield Step("tests", "GPU tests", tests, 150)
    yield Step("doctor", "Installation", [*_XRAYFEED, "doctor"], 30)

    sweep = [python, "scripts/launch_sweep.py", "--radiographs", radiographs]
    sweep += ["--tomograms", tomograms, *["--small"] * small]
    yield Step("sweep", "Block sizes and register caps", sweep, 50)

    cases = f"^({radiographs}|{tomograms})$"
    peers = [python, "scripts/benchmark.py", "--tables=peers", "--cases", cases]
    missing = [name for name in ("astra", "nanodrr") if not find_spec(name)]
    why = no_torch or (missing and f"{' and '.join(missing)} not installed") or ""
    yield Step("peers", "Beside the peers", [*peers, "--seconds", seconds], 100, why)

    for recipe in (radiographs, tomograms):
        sizes = "1" if small else "1,2,4"
        bench = [*_XRAYFEED, "bench", recipe, "--workers", sizes, "--seconds", seconds]
        bench += ["--batch-size", 2 if small else 32]
        yield Step("pools", f"Pools, `{recipe}`", bench, 25)

    host = [python, "scripts/host_costs.py", "--seconds", seconds, *["--real-calls"] * (not small)]
    yield Step("host", "The host's costs", host, 40)

    train = [*_XRAYFEED, "train", radiographs, "-o", folder / "run", "--steps", 10**6]
    train += ["--minutes", 0.1 if small else 1, "--set=training.validation_tuples=64"]
    train += ["--device", "cpu" if no_torch else "cuda"]
    yield Step("training", f"Training on `{radiographs}`, on the {train[-1]} device", train, 100)


def run(command: list[object], limit_s: float) -> tuple[str, str]:
    """How it ended, and its output, which is also printed as it comes."""
    output: list[str] = []
    with subprocess.Popen(
        list(map(str, command)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        process_group=0,
        env={**os.environ, "PYTHONUNBUFFERED": "1"},
    ) as process:

        def copy() -> None:
            # Not by lines, since pytest shows its progress within one.
            while character := process.stdout.read(1):
                print(character, end="", flush=True)
                output.append(character)

        (copier := threading.Thread(target=copy, daemon=True)).start()
        try:
            code = process.wait(limit_s)
            result = f"FAILED with exit code {code}" if code else "passed"
        except subprocess.TimeoutExpired:
            result = "FAILED: stopped, since it ran out of time"
        finally:
            # Ctrl-C first, after which pytest still says what failed.
            for ending in (signal.SIGINT, signal.SIGKILL):
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, ending)
                    process.wait(_ENDING_S)
            copier.join(_ENDING_S)
    return result, "".join(output)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, help="by default a new file in runs")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS, help="only these")
    parser.add_argument("--small", action="store_true", help="small cases, for an emulated GPU")
    given, end_s = parser.parse_args(), time.monotonic() + ALL_STEPS_S
    # A background job ignores Ctrl-C, and would hand that on to its steps.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    path = given.output or unused(Path("runs/gpu-check.md"))
    if path.exists():
        parser.error(f"{path} exists; choose another name")
    try:
        choose_devices("cuda")
    except XrayfeedError as error:
        sys.exit(f"error: {error}")
    card = survey().cards[0]
    head = [f"# GPU check\n\n{card.name} and {core_count()} CPU cores, on {time.strftime('%F')}.\n"]
    for name in (each for each in ("spekpy", "SimpleITK") if not find_spec(each)):
        head.append(f"{name} is not installed. The tests that needed it are listed as skipped.\n")
    head.append("The slow GPU tests are skipped; `scripts/test -m 'gpu and slow'` runs them.\n")
    if not os.environ.get("XRAYFEED_TEST_DATA"):
        head.append("XRAYFEED_TEST_DATA is not set, so all work on real volumes is skipped.\n")
    table, sections = ["| step | result | seconds |", "|---|---|---|"], []
    print(*head, sep="\n")
    with TemporaryDirectory() as folder:
        waiting = [step for step in steps(Path(folder), given.small) if step.name in given.steps]
        while waiting:
            step, began_s = waiting.pop(0), time.monotonic()
            print(f"\n## {step.title}\n", flush=True)
            kept_s = sum(later.share_s for later in waiting if not later.skipped)
            result, output = f"skipped: {step.skipped}", ""
            if not step.skipped:
                result, output = run(step.command, max(end_s - began_s - kept_s, 1))
                sections.append(f"\n## {step.title}\n\n```\n{output}```")
            table.append(f"| {step.title} | {result} | {time.monotonic() - began_s:.0f} |")
            print(result)
            write_bytes(path, "\n".join([*head, *table, *sections, ""]).encode())
    print("", *table, f"\nThe report is in {path}.", sep="\n")
    sys.exit(any("| FAILED" in row for row in table))


if __name__ == "__main__":
    main()
