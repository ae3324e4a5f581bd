"""docs/wire.md, spoken by hand to real workers, and the client against peers that misbehave."""

import json
import threading
import time
from contextlib import contextmanager
from itertools import count, islice

import msgpack
import numpy as np
import pytest
import zmq
from hypothesis import given, strategies as st

from support.fetching import fetch, reading
from xrayfeed.generator.models.model import Texture
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import InputError, WireError
from xrayfeed.protocol.layout import empty_batch
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.wire import client as client_module, codec
from xrayfeed.protocol.wire.endpoints import check_endpoint
from xrayfeed.protocol.wire.messages import Failure, Hello, Readiness, Welcome

HELLO = bytes.fromhex("82 a7 76657273696f6e 02 a4 74797065 a5 68656c6c6f")


@contextmanager
def dealer(address):
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, 120_000
        socket.connect(address)

        def send(header, *frames):
            """Asks again for as long as the worker is loading."""
            encoded = header if type(header) is bytes else msgpack.packb(header)
            while True:
                socket.send_multipart([encoded, *frames])
                reply, *rest = socket.recv_multipart()
                if (reply := msgpack.unpackb(reply))["type"] != "loading":
                    return reply, rest
                time.sleep(0.05)

        send.socket = socket
        yield send


@pytest.fixture(scope="module")
def worker(service):
    with dealer(service.endpoint) as send:
        return f"tcp://127.0.0.1:{send(HELLO)[0]['workers'][0]['port']}"


@pytest.fixture(scope="module")
def ask(worker):
    with dealer(worker) as send:
        yield send


def make(recipe_json, **changes):
    fields = {"recipe": recipe_json, "seed": 7, "start": 2**40, "count": 3}
    return {"version": 2, "type": "make", **fields, **changes}


def load(recipe_json, *files):
    header = {"version": 2, "type": "load", "recipe": recipe_json}
    frames = [file[at : at + 2**22] for file in files for at in range(0, len(file), 2**22)]
    return header | {"model_bytes": [len(file) for file in files]}, *frames


def test_hello_is_the_bytes_in_the_spec(ask, service):
    assert codec.encode(Hello()) == HELLO
    welcome, _ = ask(HELLO)
    assert set(welcome) == {"version", "type", "worker", "device", "code", "block"}
    with dealer(service.endpoint) as pool:
        roster, _ = pool(HELLO)
        assert "ask the workers" in pool(make("{}"))[0]["message"]
        assert "version 1 of the wire" in pool({"version": 1, "type": "hello"})[0]["message"]
    assert len(roster["workers"]) == 2 and roster["workers"][0]["worker"] == welcome["worker"]


def test_tuples_are_raw_frames_of_at_most_4_mib(ask, tiny):
    size = {"scanner.rows": 600, "scanner.columns": 601, "scanner.pixel_mm": 0.3}
    job = Job.load(load_recipe(tiny, size | {"scanner.rays_per_side": 1}))
    reply, frames = ask(make(job.recipe_json, a_later_field=True))
    assert (reply["type"], reply["start"], reply["count"]) == ("tuples", 2**40, 3)
    assert max(map(len, frames)) == 4 * 2**20
    expected, data = TupleSource(job).generate(7, 2**40, 3), b"".join(frames)
    for array in reply["arrays"]:
        values = np.frombuffer(data, array["dtype"], np.prod(array["shape"]))
        assert np.array_equal(values.reshape(array["shape"]), expected.pop(array["name"]))
        data = data[values.nbytes :]
    assert not data and not expected


def test_models_travel_by_hash_and_never_by_path(ask, service, recipe_of):
    labels = np.ones((170, 170, 170), np.uint8)
    noise = np.random.default_rng(0).integers(-128, 128, labels.shape, np.int8)
    recipe = recipe_of(labels, 0.1, texture=Texture(noise, 1e-5))
    job = Job.load(recipe)
    [file] = job.model_files.values()
    assert len(file) > 2**22
    for named in (recipe, load_recipe("mg-al", {"spectra": [{"file": "spectrum.csv"}]})):
        assert "opens no path" in ask(make(named.model_dump_json()))[0]["message"]
    assert ask(make(job.recipe_json))[0]["type"] == "need_models"
    assert "not those" in ask(*load(job.recipe_json, b"another model"))[0]["message"]
    assert "do not match" in ask(*load(job.recipe_json, file)[:-1])[0]["message"]
    assert ask(*load(job.recipe_json, file))[0]["type"] == "ready"
    assert ask(make(job.recipe_json))[0]["type"] == "tuples"
    with reading(recipe, [service.endpoint], 2) as reader:
        reader.read_until(lambda: len(reader.made_by) == 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 3}, "version 3 of the wire to one that speaks version 2"),
        ({"count": 10**9}, "batch size must be from 1 to"),
        ({"start": 2**63 - 1}, "indices must be from 0"),
        ({"seed": "7"}, "make.seed"),
        ({"recipe": "{"}, "not JSON"),
        ({"recipe": json.dumps({"object": 1})}, "object = 1"),
        ({"recipe": "[" * 10**5}, "not JSON"),
        ({"recipe": " " * (2**20 + 1)}, "over the limit of 1 MiB"),
        ({"recipe": " " * 2**21}, "over the limit of 2097152"),
        ({"type": "load", "model_bytes": [2**40]}, "over the limit of 1 GiB"),
    ],
)
def test_a_bad_request_is_answered_with_its_cause(ask, tiny, changes, message):
    reply, _ = ask(make(Job.load(tiny).recipe_json) | changes)
    assert reply["type"] == "error" and message in reply["message"]


@given(header=st.binary(max_size=40))
def test_garbage_gets_an_error_and_the_worker_lives(ask, header):
    assert ask(header)[0]["cause"] == "wire"


def test_batches_come_in_order(service, tiny):
    ranges = [(start, 50) for start in range(0, 15_000, 50)]
    port = service.endpoint.rpartition(":")[2]
    client, opened = fetch(tiny, [f"localhost:{port}"], ranges)
    with opened as batches:
        starts, arrays = zip(*batches, strict=True)
    assert list(starts) == [start for start, _ in ranges]
    assert client.tally.tuples_by_worker.total() == 15_000
    assert np.array_equal(arrays[-1]["image"], TupleSource(tiny).generate(0, 14_950, 50)["image"])


def test_a_reader_that_stops_holds_a_bounded_number_of_batches(service, tiny, monkeypatch):
    for budget_bytes, most in ((2**29, 8), (1, 2)):
        monkeypatch.setattr(client_module, "PREFETCH_BYTES", budget_bytes)
        client, opened = fetch(tiny, [service.endpoint], ((8 * n, 8) for n in count()))
        with opened as batches:
            list(islice(batches, 50))
            time.sleep(0.5)
            assert 8 * 50 < client.tally.tuples_by_worker.total() < 8 * (50 + most)


def test_a_client_that_asks_and_never_reads_holds_up_nobody(ask, worker, tiny):
    request = make(Job.load(tiny).recipe_json, count=1)
    ask(request)
    with dealer(worker) as greedy:
        for _ in range(900):
            greedy.socket.send(msgpack.packb(request))
        assert ask(request)[0]["type"] == "tuples"


@contextmanager
def peer(folder, reply):
    """Greets like a worker, and answers every `make` with the reply, if there is one."""
    answers = {"hello": Welcome(worker="w", device="cpu"), "load": Readiness(type="ready")}
    answers = {name: [codec.encode(each)] for name, each in answers.items()} | {"make": reply}
    with zmq.Context() as context, context.socket(zmq.ROUTER) as socket:
        socket.linger, done = 0, threading.Event()
        socket.bind(f"ipc://{folder}/s")

        def answer():
            while not done.is_set():
                if socket.poll(20):
                    sender, header = socket.recv_multipart()
                    if frames := answers[msgpack.unpackb(header)["type"]]:
                        socket.send_multipart([sender, *frames])

        thread = threading.Thread(target=answer)
        thread.start()
        try:
            yield f"{folder}/s"
        finally:
            done.set()
            thread.join()


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("silence", TimeoutError, "no tuple from ipc://.* in 1 s; start `xrayfeed serve`"),
        ("other indices", WireError, "asked for .*start=0.* but got .*start=1125899906842633"),
        ("short frame", WireError, "frames of a reply do not match"),
        ("other version", WireError, "version 7 of the wire to one that speaks version 2"),
        ("escape codes", WireError, r": \?\[2Jgone"),
    ],
)
def test_a_faulty_peer_gives_no_tuple_and_ends_only_a_stream_that_has_no_other(
    tmp_path_factory, service, tiny, fault, error, message
):
    good = codec.encode_tuples(0, empty_batch(tiny, 1))
    escape = Failure.model_construct(cause="wire", message="\x1b[2Jgone")
    reply = {
        "silence": None,
        "other indices": codec.encode_tuples(2**50 + 9, empty_batch(tiny, 1)),
        "short frame": [*good[:-1], b"xy"],
        "other version": [msgpack.packb({"version": 7})],
        "escape codes": [codec.encode(escape)],
    }[fault]
    with peer(tmp_path_factory.mktemp("s"), reply) as endpoint:
        _, opened = fetch(tiny, [endpoint], [(0, 1)], timeout_s=1)
        with opened as batches, pytest.raises(error, match=message):
            next(batches)
        with reading(tiny, [endpoint, service.endpoint]) as reader:
            reader.read(20)


def test_endpoints_may_be_typed_in_short():
    assert check_endpoint("Generator") == "tcp://generator:5555"
    assert check_endpoint("[::1]:6000") == check_endpoint("tcp://[::1]:6000/") == "tcp://[::1]:6000"
    assert (
        check_endpoint("/run/a.sock") == check_endpoint("ipc:///run/a.sock") == "ipc:///run/a.sock"
    )
    for bad in ("http://localhost:1", "localhost:port", ""):
        with pytest.raises(InputError, match="looks like tcp://host:5555"):
            check_endpoint(bad)
