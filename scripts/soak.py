"""Streams from a pool for a long time, and then stops reading. It prints each side's memory."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import psutil

from xrayfeed.protocol.support.progress import console
from xrayfeed.trainer import TupleStream
from xrayfeed.trainer.data.sources import training_device

SAMPLES = 200
# Memory settles while requests grow to their full size.
SETTLING_SHARE = 0.1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", nargs="?", default="demo")
    parser.add_argument("--minutes", type=float, default=20)
    arguments = parser.parse_args()
    command = [Path(sys.executable).with_name("xrayfeed"), "serve", "--port=0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            endpoints = json.loads(server.stdout.readline())["endpoints"]
            pool = psutil.Process(server.pid)
            sides = {"trainer": psutil.Process(), "pool": pool}
            sides |= {f"worker {n}": each for n, each in enumerate(pool.children())}
            print(json.dumps(soak(arguments.recipe, endpoints, sides, 60 * arguments.minutes)))
        finally:
            server.terminate()


def soak(recipe: str, endpoints: list[str], sides: dict, seconds: float) -> dict:
    def memory_mb() -> dict[str, float]:
        # Without the pages of files, which the system may take back, and so hide a leak.
        sizes = {name: process.memory_info() for name, process in sides.items()}
        return {name: (size.rss - size.shared) / 1e6 for name, size in sizes.items()}

    def received() -> int:
        return sum(stream.tuples_by_worker.values())

    samples = []
    with TupleStream(recipe, endpoints=endpoints, device=training_device("auto")) as stream:
        batches = iter(stream)
        next(batches)
        began_s = time.monotonic()
        for number in range(1, SAMPLES + 1):
            while time.monotonic() < began_s + seconds * number / SAMPLES:
                next(batches)
            samples.append(memory_mb())
            if number % 10 == 0:
                console.print(f"{number / SAMPLES:.0%}: {received():,} tuples, {samples[-1]}")
        read = stream.state_dict()["next_index"]
        time.sleep(SETTLING_SHARE * seconds)
        unread, idle = received() - read, memory_mb()
    part = int(SETTLING_SHARE * SAMPLES)
    result: dict = {"tuples": read, "made_ahead_of_an_idle_trainer": unread}
    for name in sides:
        settled = [sample[name] for sample in samples[part:]]
        first, last = median(settled[:part]), median(settled[-part:])
        result[name] = {
            "first_mb": round(first, 1),
            "last_mb": round(last, 1),
            "growth": round(last / first - 1, 4),
            "spread": round(max(settled) / min(settled) - 1, 4),
            "idle_mb": round(idle[name], 1),
        }
    return result


if __name__ == "__main__":
    main()
