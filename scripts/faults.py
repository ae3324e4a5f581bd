"""Streams small tuples from two pools while things break, and compares them with undisturbed ones.

One pool shares its memory, and the other sends frames. The seed fixes which faults come, in which
order and to whom. It prints one JSON object, and fails if any tuple was lost, repeated or
different.
"""

import argparse
import asyncio
import hashlib
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import count, pairwise
from pathlib import Path

from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import WireError
from xrayfeed.protocol.layout import Batch, empty_batch
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.support.progress import console
from xrayfeed.protocol.wire import link
from xrayfeed.protocol.wire.client import Client
from xrayfeed.protocol.wire.connection import ask_roster
from xrayfeed.protocol.wire.messages import WorkerStatus

BATCH_SIZE = 64
SMALL = {"scanner.rows": 24, "scanner.columns": 31, "scanner.pixel_mm": 4.5}
SMALL |= {"scanner.rays_per_side": 1}
KINDS = ("kill", "freeze", "pool restart", "reset link", "silent link")
# Long enough for a silent link to be given up, and a frozen worker to be restarted.
LONG_S = 12.0
# While workers start, the reader pauses this long after each batch, which leaves them a core.
PAUSE_S = 0.08
recovering = threading.Event()


class Cable:
    """Carries the ports of a pool at 127.0.0.1 to 127.0.0.2, where the trainer looks for them."""

    def __init__(self) -> None:
        self.silent: set[int] = set()
        self._open: dict[int, set[asyncio.StreamWriter]] = defaultdict(set)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def carry(self, port: int) -> None:
        server = asyncio.start_server(partial(self._join, port), "127.0.0.2", port)
        asyncio.run_coroutine_threadsafe(server, self._loop).result()

    def reset(self, port: int) -> None:
        for writer in list(self._open[port]):
            self._loop.call_soon_threadsafe(writer.transport.abort)

    async def _join(
        self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._open[port].add(writer)
        with closing(writer), suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(
                self._pump(port, reader, far_writer), self._pump(port, far_reader, writer)
            )
        self._open[port].discard(writer)

    async def _pump(
        self, port: int, source: asyncio.StreamReader, target: asyncio.StreamWriter
    ) -> None:
        with closing(target), suppress(OSError):
            while data := await source.read(2**16):
                while port in self.silent:
                    await asyncio.sleep(0.02)
                target.write(data)
                await target.drain()


class Service:
    def __init__(self, port: int, workers: int, shares_memory: bool) -> None:
        self.ports = range(port, port + workers + 1)
        command = Path(sys.executable).with_name("xrayfeed")
        self._command = [command, "serve", f"--port={port}", f"--workers={workers}"]
        self._environment = os.environ | {"XRAYFEED_SHARED_MEMORY": str(int(shares_memory))}
        self._start()

    def restart(self, ending: int) -> None:
        self.stop(ending)
        self._start()

    def stop(self, ending: int = signal.SIGTERM) -> None:
        self._process.send_signal(ending)
        self._process.wait()

    def workers(self) -> list[WorkerStatus]:
        with suppress(WireError):
            return ask_roster(f"tcp://127.0.0.1:{self.ports[0]}", None, 5).workers
        if self._process.poll() is not None:
            sys.exit(f"the pool at port {self.ports[0]} has ended; if it is taken, pass --port")
        return []

    def _start(self) -> None:
        self._process = subprocess.Popen(
            self._command, stdout=subprocess.DEVNULL, env=self._environment
        )


def await_all(services: list[Service], client: Client) -> None:
    """Until every worker delivers, so that each fault hits one that is at work."""
    made = client.tally.tuples_by_worker
    recovering.set()
    for service in services:
        before = made.copy()
        while not (workers := service.workers()) or not all(
            each.state == "serving" and made[name] > before[name]
            for each in workers
            for name in [f"{each.worker} on {each.device}"]
        ):
            time.sleep(0.1)
            if not workers:
                before = made.copy()
    recovering.clear()
    time.sleep(2 * PAUSE_S)


def disturb(
    arguments: argparse.Namespace, services: list[Service], cable: Cable, client: Client
) -> list[tuple[str, float, float]]:
    """Each fault's kind, and when it began and was over."""
    rng, faults = random.Random(arguments.seed), []
    kinds = [KINDS[number % len(KINDS)] for number in range(arguments.faults)]
    rng.shuffle(kinds)
    await_all(services, client)
    for number, kind in enumerate(kinds, 1):
        service = rng.choice(services)
        worker = rng.choice(service.workers())
        lasting_s = LONG_S if rng.random() < arguments.long_share else rng.uniform(0.2, 2.5)
        console.print(f"{number}: {kind}, after {client.tally.tuples_by_worker.total():,} tuples")
        began_s = time.monotonic()
        if kind == "kill":
            os.kill(worker.pid, signal.SIGKILL)
        elif kind == "freeze":
            os.kill(worker.pid, signal.SIGSTOP)
            time.sleep(lasting_s)
            with suppress(ProcessLookupError):
                os.kill(worker.pid, signal.SIGCONT)
        elif kind == "pool restart":
            service.restart(rng.choice([signal.SIGKILL, signal.SIGTERM]))
        elif kind == "reset link":
            for port in service.ports:
                cable.reset(port)
        else:
            cable.silent = set(service.ports)
            time.sleep(lasting_s)
            cable.silent = set()
        time.sleep(0.2)
        await_all(services, client)
        faults.append((kind, began_s, time.monotonic()))
    return faults


def digest(batch: Batch) -> bytes:
    return hashlib.sha256(b"".join(batch[name].tobytes() for name in sorted(batch))).digest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuples", type=int, default=100_000, help="at least this many")
    parser.add_argument("--faults", type=int, default=60)
    parser.add_argument(
        "--long-share", type=float, default=0.2, help=f"of those that last {LONG_S} s"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--port", type=int, default=25555, help="the first of five")
    arguments = parser.parse_args()
    # A client gives a worker that was late a rest of up to 30 s, which each fault would wait for.
    link._MOST_REST_S = 0.2

    job = Job.load(load_recipe("demo", SMALL | {"labels": ["label", "mask", "thickness_mm"]}))
    source = TupleSource(job)
    source.generate(0, 0, 1)
    got: list[tuple[int, bytes]] = []
    times_s, expected, checker = [], [], ThreadPoolExecutor(1)

    def undisturbed(start: int) -> tuple[int, bytes]:
        return start, digest(source.generate(arguments.seed, start, BATCH_SIZE))

    with ExitStack() as stack:
        services = [Service(arguments.port, 2, True), Service(arguments.port + 3, 1, False)]
        cable = Cable()
        for service in services:
            stack.callback(service.stop)
            for port in service.ports:
                cable.carry(port)
        client = Client(job, arguments.seed, [f"127.0.0.2:{each.ports[0]}" for each in services])
        ranges = ((start, BATCH_SIZE) for start in count(0, BATCH_SIZE))
        batches = client.fetch(ranges, partial(empty_batch, job.recipe))
        faults = ThreadPoolExecutor(1).submit(disturb, arguments, services, cable, client)
        with closing(batches):
            while not faults.done() or len(got) * BATCH_SIZE < arguments.tuples:
                start, batch = next(batches)
                expected.append(checker.submit(undisturbed, len(got) * BATCH_SIZE))
                got.append((start, digest(batch)))
                times_s.append(time.monotonic())
                time.sleep(PAUSE_S * recovering.is_set())

    console.print("Making the last of the same tuples undisturbed...")
    wrong = sum(a != b.result() for a, b in zip(got, expected, strict=True))
    gaps = list(pairwise(times_s))
    stalls_s = defaultdict(list)
    for kind, began_s, ended_s in faults.result():
        stalls_s[kind].append(max(b - a for a, b in gaps if b > began_s and a < ended_s))
    result = {
        "tuples": len(got) * BATCH_SIZE,
        "wrong_batches": wrong,
        "faults": {kind: len(each) for kind, each in stalls_s.items()},
        "longest_stall_s": {kind: round(max(each), 2) for kind, each in stalls_s.items()},
    }
    print(json.dumps(result))
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
