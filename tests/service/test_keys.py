import stat
import time
from contextlib import suppress

import pytest
import zmq

from support.fetching import reading
from support.processes import wait_until
from xrayfeed.generator.service.pool import Pool
from xrayfeed.protocol.errors import InputError, WireError
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.wire import codec
from xrayfeed.protocol.wire.connection import ask_roster
from xrayfeed.protocol.wire.endpoints import worker_address
from xrayfeed.protocol.wire.keys import make_keys, read_key, read_pool_key


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    make_keys(folder, ["lab"])
    make_keys(folder / "other", ["lab"])
    return folder


@pytest.fixture(scope="module")
def locked(folder):
    with Pool(1, ["cpu"], "tcp://127.0.0.1:0", folder / "pool.key") as pool:
        yield pool


def wrong_key(folder, kind):
    other = read_key(folder / "other" / "lab.key")
    unlisted = other.model_copy(update={"pool": read_key(folder / "lab.key").pool})
    return {"none": None, "unlisted": unlisted, "another pool's": other}[kind]


def test_a_listed_key_gets_tuples_and_a_removed_one_does_not(locked, folder, tiny):
    (folder / "pool.key").write_text((folder / "pool.key").read_text() + "# a note")
    _, [path] = make_keys(folder, ["guest"])
    assert "# a note" in (folder / "pool.key").read_text()
    with reading(tiny, [locked.endpoint], key=read_key(path)) as reader:
        reader.read(3)
    assert reader.tuples == 48
    lines = (folder / "pool.key").read_text().splitlines()
    (folder / "pool.key").write_text("\n".join(x for x in lines if not x.startswith("guest")))
    with pytest.raises(WireError, match="does not know this key"):
        ask_roster(locked.endpoint, read_key(path), 5)
    for name in ("lab.key", "pool.key"):
        assert len(ask_roster(locked.endpoint, read_key(folder / name), 5).workers) == 1


@pytest.mark.parametrize(
    ("kind", "message"),
    [("none", "needs a key"), ("unlisted", "does not know"), ("another pool's", "another pool")],
)
def test_a_wrong_key_gets_nothing_and_is_told_why(locked, folder, tiny, kind, message):
    key, [before] = wrong_key(folder, kind), locked.roster().workers
    with (
        reading(tiny, [locked.endpoint], key=key, timeout_s=1) as reader,
        pytest.raises((WireError, TimeoutError), match=message),
    ):
        reader.read()
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger = 0
        if key:
            socket.curve_secretkey, socket.curve_publickey = (
                key.secret.encode(),
                key.public.encode(),
            )
            socket.curve_serverkey = key.pool.encode()
        socket.connect(worker_address(locked.endpoint, before.port))
        # Once its handshake has been refused, the socket has nowhere to queue a message.
        with suppress(zmq.Again):
            socket.send_multipart(codec.encode_load(Job.load("demo").recipe_json), zmq.DONTWAIT)
        assert not socket.poll(700)
    wait_until(lambda: locked.roster().workers[0].state == "serving")
    assert locked.roster().workers[0].recipes == before.recipes


def test_a_key_that_is_removed_loses_its_connections_and_the_others_lose_nothing(
    locked, folder, tiny
):
    whole, (_, [path]) = (folder / "pool.key").read_text(), make_keys(folder, ["leaver"])
    with (
        reading(tiny, [locked.endpoint], key=read_key(path)) as leaver,
        reading(tiny, [locked.endpoint], key=read_key(folder / "lab.key")) as stayer,
    ):
        leaver.read(), stayer.read()
        (folder / "pool.key").write_text(whole)
        end_s = time.monotonic() + 20
        with pytest.raises(WireError, match="does not know this key"):
            leaver.read_until(lambda: time.monotonic() > end_s)
        stayer.read(30)
    assert not locked.roster().workers[0].restarts


def test_a_damaged_pool_key_lets_nobody_in_and_the_pool_says_so(locked, folder, caplog):
    whole = (folder / "pool.key").read_text()
    (folder / "pool.key").write_text(whole + "\noops")
    with pytest.raises(WireError, match="is whole"):
        ask_roster(locked.endpoint, read_key(folder / "lab.key"), 5)
    (folder / "pool.key").write_text(whole)
    assert "until the key file is mended" in caplog.text
    assert ask_roster(locked.endpoint, read_key(folder / "lab.key"), 5).workers


def test_a_key_is_not_dropped_in_silence_for_a_pool_that_has_none(service, folder):
    with pytest.raises(WireError, match=r"uses no keys|another pool"):
        ask_roster(service.endpoint, read_key(folder / "lab.key"), 5)


def test_key_files_are_private_and_never_replaced(folder, tmp_path):
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.glob("*.key")} == {0o600}
    before = {path: path.read_bytes() for path in folder.glob("*.key")}
    for names, message in ((["new", "lab"], "lab has a key already"), (["../x"], "one word")):
        with pytest.raises(InputError, match=message):
            make_keys(folder, names)
    assert before == {path: path.read_bytes() for path in folder.glob("*.key")}
    with pytest.raises(InputError, match="a trainer's key"):
        read_pool_key(folder / "lab.key")

    text, secret = (folder / "lab.key").read_text(), read_key(folder / "lab.key").secret
    for damage, message in ((("pool =", "poll ="), "damaged"), (("= 1", "= 2"), "version 2.*1")):
        (tmp_path / "k").write_text(text.replace(*damage))
        with pytest.raises(InputError, match=message) as raised:
            read_key(tmp_path / "k")
        assert secret[:8] not in str(raised.value)


def test_the_library_opens_no_pool_to_other_machines_without_a_key():
    with pytest.raises(InputError, match=r"could use this pool.*`trusted_network=True`"):
        Pool(1, ["cpu"], "tcp://0.0.0.0:0")
