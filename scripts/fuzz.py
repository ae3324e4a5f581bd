"""Gives damaged messages, recipes and models to their readers, and to a running pool.

Each must be read or refused with one of xrayfeed's own errors, and the pool must go on serving
without a restart. It prints one JSON object, and fails at the first input that does otherwise.
"""

import argparse
import io
import json
import math
import random
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import zmq

from xrayfeed.generator.models.model import Material, ObjectModel
from xrayfeed.generator.service.pool import Pool
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import XrayfeedError, load_recipe, preset_names
from xrayfeed.protocol.layout import empty_batch
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.recipes.loading import parse_recipe_json, preset_path
from xrayfeed.protocol.support.progress import tracked
from xrayfeed.protocol.wire import codec, messages
from xrayfeed.protocol.wire.client import Client
from xrayfeed.protocol.wire.endpoints import worker_address

ODD = [
    *(None, True, 0, -1, 1, 2**31, 2**63, 2**64 - 1, -(2**63), 0.5, 1e308, 5e-324),
    *(math.nan, math.inf, "", " ", "a" * 3000, "\0", "\x1b[2J", "é\u202e", "../x", "1e999"),
    *([], [[]], [None], [2, 1], [1e308, 1e308], [0] * 70, {}, {"": {}}, {"file": "x"}),
]
ODD_TEXT = [b"[" * 2000, b"{" * 2000, b"9" * 5000, b"\\ud800", b"nan", b"\xff\xfe", b"1979-05-27"]


def with_odd_value(rng: random.Random, tree: Any) -> Any:
    """A copy with one value replaced, removed, renamed or moved."""
    if not isinstance(tree, dict | list) or not tree or rng.random() < 0.1:
        return rng.choice([*ODD, [tree], {"x": tree}])
    copy, keys = tree.copy(), list(tree) if isinstance(tree, dict) else range(len(tree))
    key, how = rng.choice(keys), rng.random()
    if how < 0.8:
        copy[key] = with_odd_value(rng, tree[key])
    elif how < 0.9:
        del copy[key]
    elif how < 0.95 or isinstance(tree, list):
        copy[key] = tree[rng.choice(keys)]
    else:
        copy[rng.choice([key.upper(), key[1:], ""])] = tree[key]
    return copy


def with_odd_bytes(rng: random.Random, data: bytes) -> bytes:
    for _ in range(rng.randint(1, 3)):
        first = rng.randrange(len(data) + 1)
        end = first + rng.choice([0, 1, 1, 1, 4, 40, len(data)])
        new = [b"", rng.randbytes(1), rng.randbytes(end - first), rng.choice(ODD_TEXT), data[:40]]
        data = data[:first] + rng.choice(new) + data[end:]
    return data


def damaged(rng: random.Random, tree: Any, encode: Callable[[Any], bytes]) -> bytes:
    if rng.random() < 0.4:
        return with_odd_bytes(rng, encode(tree))
    for _ in range(rng.randint(1, 3)):
        tree = with_odd_value(rng, tree)
    return encode(tree)


class Fuzzer:
    """Each method damages one input, and raises if its reader refuses it."""

    def __init__(self, seed: int, folder: Path, sockets: list[zmq.Socket]) -> None:
        self._rng, self._path, self._sockets = random.Random(seed), folder / "r.toml", sockets
        self._presets = [preset_path(name).read_bytes() for name in preset_names()]
        self._recipes = [json.loads(Job.load(name).recipe_json) for name in preset_names()]
        self.job = Job.load(load_recipe("demo", {"scanner.rows": 8, "scanner.columns": 8}))
        examples = [
            messages.Hello(),
            messages.Welcome(worker="w", device="cpu"),
            messages.Roster(workers=[messages.WorkerStatus(worker="w", port=1, device="cpu")]),
            messages.Load(recipe="{}", model_bytes=[3]),
            messages.Make(recipe="{}", seed=1, start=2, count=3),
            messages.Failure(cause="input", message="m"),
        ]
        headers = [*map(codec.encode, examples)]
        headers.append(codec.encode_tuples(0, empty_batch(self.job.recipe, 1))[0])
        self._headers = [msgpack.unpackb(header) for header in headers]
        model = ObjectModel(np.ones((3, 4, 5), np.uint8), (1, 1, 1), (Material("a", 0.1),))
        self._model = model.to_bytes()
        self.sent = 0

    def message(self) -> None:
        header = damaged(self._rng, self._rng.choice(self._headers), msgpack.packb)
        frames = [self._rng.randbytes(3)] * self._rng.choice([0, 0, 1, 5])
        self._send(self._rng.choice(self._sockets), header, *frames)
        codec.decode(header)

    def sent_recipe(self) -> None:
        data = damaged(self._rng, self._rng.choice(self._recipes), lambda t: json.dumps(t).encode())
        text = data.decode(errors="replace")
        try:
            parse_recipe_json(text, "the recipe")
        except XrayfeedError:
            # One that is well formed would be loaded, which takes seconds.
            self._send(self._sockets[1], *codec.encode_load(text))
            raise

    def recipe_file(self) -> None:
        lines = self._rng.choice(self._presets).splitlines(keepends=True)
        at = self._rng.choice([n for n, line in enumerate(lines) if line[:1] not in b"#\n"])
        lines[at] = with_odd_bytes(self._rng, lines[at])
        self._path.write_bytes(b"".join(lines))
        load_recipe(self._path)

    def model_file(self) -> None:
        archive, buffer = zipfile.ZipFile(io.BytesIO(self._model)), io.BytesIO()
        members = {name: archive.read(name) for name in archive.namelist()}
        name, how = self._rng.choice(list(members)), self._rng.random()
        if how < 0.4:
            header = json.loads(str(np.load(io.BytesIO(members["header.npy"]))))
            np.save(saved := io.BytesIO(), json.dumps(with_odd_value(self._rng, header)))
            members["header.npy"] = saved.getvalue()
        elif how < 0.7:
            members[name] = with_odd_bytes(self._rng, members[name])
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as changed:
            for name, data in members.items():
                changed.writestr(name, data)
        data = buffer.getvalue() if how < 0.7 else with_odd_bytes(self._rng, self._model)
        ObjectModel.from_bytes(data, "the model")

    def _send(self, socket: zmq.Socket, *frames: bytes) -> None:
        socket.send_multipart(frames)
        reply = codec.decode(socket.recv_multipart()[0])
        self.sent += 1
        if isinstance(reply, messages.Failure) and reply.cause not in ("input", "wire"):
            raise AssertionError(f"{frames[0]!r:.2000} broke a worker: {reply.message}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--inputs", type=int, default=100_000, help="go on until as many are refused"
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    refused, read, slowest_s = Counter(), Counter(), 0.0
    with ExitStack() as stack:
        pool, context = stack.enter_context(Pool(1)), stack.enter_context(zmq.Context())
        sockets = []
        for address in (pool.endpoint, worker_address(pool.endpoint, 1)):
            sockets.append(socket := stack.enter_context(context.socket(zmq.DEALER)))
            socket.linger, socket.rcvtimeo = 0, 30_000
            socket.connect(address)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        fuzzer = Fuzzer(arguments.seed, folder, sockets)
        kinds = [fuzzer.message, fuzzer.sent_recipe] * 2 + [fuzzer.recipe_file, fuzzer.model_file]
        for number in tracked(range(arguments.inputs), arguments.inputs, "Fuzzing"):
            kind = kinds[number % len(kinds)]
            while refused.total() <= number:
                began_s = time.perf_counter()
                try:
                    kind()
                    read[kind.__name__] += 1
                except XrayfeedError:
                    refused[kind.__name__] += 1
                slowest_s = max(slowest_s, time.perf_counter() - began_s)
        job = fuzzer.job
        client = Client(job, 0, [pool.endpoint])
        [(_, batch)] = client.fetch([(0, 4)], partial(empty_batch, job.recipe))
        [worker] = pool.roster().workers
    serves = np.array_equal(batch["image"], TupleSource(job).generate(0, 0, 4)["image"])
    result = {"refused": refused, "still_well_formed": read, "sent_to_the_pool": fuzzer.sent}
    result |= {"slowest_s": slowest_s, "serves": serves, "worker_errors": worker.errors}
    print(json.dumps(result))
    raise SystemExit(not serves or worker.errors > 0)


if __name__ == "__main__":
    main()
