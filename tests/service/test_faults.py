"""Real pools whose workers die, freeze, crawl and fail. The reader checks every tuple."""

import os
import signal

import pytest

from support.fetching import reading
from support.processes import is_running, use_faulty_workers, wait_until
from xrayfeed.generator.service import supervisor
from xrayfeed.generator.service.pool import Pool
from xrayfeed.protocol.errors import WireError


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    with pytest.MonkeyPatch.context() as patch:
        use_faulty_workers(patch, folder)
        patch.setattr(supervisor, "MOST_PAUSE_S", 1)
        with Pool(2, ["cpu"]) as pool:
            pool.faults = folder
            yield pool


@pytest.fixture
def pool(faulty):
    wait_until(lambda: {each.state for each in faulty.roster().workers} == {"serving"}, 60)
    yield faulty
    (faulty.faults / "all").unlink(missing_ok=True)


@pytest.fixture
def reader(pool, tiny):
    with reading(tiny, [pool.endpoint]) as opened:
        opened.read_until(lambda: len(opened.made_by) == 2)
        yield opened


def first(pool):
    return pool.roster().workers[0]


def read_until_it_delivers_again(reader, pool, before):
    reader.read_until(lambda: first(pool).restarts > before.restarts)
    name = f"{before.worker} on {before.device}"
    delivered = reader.made_by[name]
    reader.read_until(lambda: reader.made_by[name] > delivered)
    assert not is_running(before.pid)
    assert first(pool).errors == before.errors + 1 and first(pool).port == before.port


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (signal.SIGKILL, "it was killed"),
        (signal.SIGSTOP, "it was frozen for 2 s"),
        ("out of memory", "CUDA_ERROR_OUT_OF_MEMORY"),
        ("hang", "it spent over 5 s on one request"),
    ],
)
def test_a_lost_worker_costs_no_tuple_and_is_restarted(reader, pool, monkeypatch, fault, cause):
    monkeypatch.setattr(supervisor, "FROZEN_S", 2)
    monkeypatch.setattr(supervisor, "STUCK_S", 5 if fault == "hang" else 900)
    before = first(pool)
    if isinstance(fault, str):
        (pool.faults / str(before.pid)).write_text(fault)
    else:
        os.kill(before.pid, fault)
    reader.read_until(lambda: first(pool).restarts > before.restarts)
    monkeypatch.undo()
    read_until_it_delivers_again(reader, pool, before)
    assert cause in first(pool).last_error


@pytest.mark.parametrize("fault", ["slow", "bug", "frozen"])
def test_the_stream_waits_for_no_worker_that_lives_but_does_not_deliver(reader, pool, fault):
    before = first(pool)
    flag = pool.faults / str(before.pid)
    flag.write_text(fault)
    os.kill(before.pid, signal.SIGSTOP if fault == "frozen" else 0)
    name = f"{before.worker} on {before.device}"
    delivered = reader.made_by[name]
    reader.read(60)
    assert reader.made_by[name] - delivered <= 4 * 16 and first(pool).pid == before.pid
    flag.unlink()
    os.kill(before.pid, signal.SIGCONT)
    # Its late replies now come, and must be dropped.
    reader.read(60)


def test_an_error_that_every_worker_has_reaches_the_reader(reader, pool):
    (pool.faults / "all").write_text("bug")
    with pytest.raises(WireError, match="failed with ZeroDivisionError: a bug in a kernel"):
        reader.read(1000)


def test_a_size_that_fits_in_memory_is_found_and_kept_without_a_restart(reader, pool):
    before = pool.roster().workers
    (pool.faults / "all").write_text("room for 5")
    reader.read(100)
    assert [each.pid for each in pool.roster().workers] == [each.pid for each in before]
    assert 1 <= len((pool.faults / "refusals").read_text()) <= 2 * 3


def test_no_room_for_one_tuple_is_an_error(reader, pool):
    (pool.faults / "all").write_text("out of memory")
    with pytest.raises(WireError, match=r"not even one tuple fits.*use fewer workers"):
        reader.read(1000)


def test_the_timeout_names_why_the_workers_end(pool, tiny):
    with reading(tiny, [pool.endpoint]) as warm:
        warm.read_until(lambda: len(warm.made_by) == 2)
    (pool.faults / "all").write_text("crash")
    with (
        reading(tiny, [pool.endpoint], timeout_s=3) as reader,
        pytest.raises(TimeoutError, match=r"(?s)no tuple from .* in 3 s.*Aborted"),
    ):
        reader.read()
