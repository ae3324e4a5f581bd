"""Pools as they start, are shared and end."""

import os
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.fetching import reading
from support.processes import is_running, wait_until
from xrayfeed.generator.service import supervisor
from xrayfeed.generator.service.pool import Pool
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import WireError
from xrayfeed.protocol.wire import links


def first(pool):
    return pool.roster().workers[0]


def test_a_worker_that_cannot_start_is_tried_at_ever_longer_pauses(monkeypatch, caplog):
    with Pool(1, ["cpu"]) as pool:
        monkeypatch.setattr(supervisor, "PROGRAM", "no_such_module")
        os.kill(first(pool).pid, signal.SIGKILL)
        wait_until(lambda: len(caplog.records) >= 4)
    assert [record.args[2] for record in caplog.records[:4]] == [0.25, 0.5, 1, 2]
    assert "exit code 1" in first(pool).last_error
    with pytest.raises(WireError, match="could not start: it ended with exit code 1"):
        Pool(1, ["cpu"])


def test_generators_start_late_join_leave_and_restart_behind_one_name(tiny, tmp_path, monkeypatch):
    a, b = (f"ipc://{tmp_path.parent}/{name}{os.getpid()}" for name in "ab")
    behind_the_name = []
    monkeypatch.setattr(links, "resolve", lambda _: list(behind_the_name))
    monkeypatch.setattr(links, "_RESOLVE_EVERY_S", 0.1)
    with (
        reading(tiny, ["generator"], timeout_s=0.3) as reader,
        pytest.raises(TimeoutError, match="no such"),
    ):
        reader.read()
    behind_the_name.append(a)
    with reading(tiny, ["generator"]) as reader:
        with Pool(1, ["cpu"], a):
            reader.read(5)
            behind_the_name[:] = [b]
            reader.read(100)
        with Pool(1, ["cpu"], b):
            reader.read_until(lambda: len(reader.made_by) == 2)
        with Pool(1, ["cpu"], b):
            reader.read_until(lambda: len(reader.made_by) == 3)


def test_trainers_with_other_recipes_share_a_pool_and_a_stalled_one_holds_up_none(service, tiny):
    script = (
        "import sys; from support.fetching import reading\n"
        "from xrayfeed.protocol import load_recipe\n"
        "with reading(load_recipe('demo'), [sys.argv[1]], 2) as reader:\n"
        "    reader.read(); print(flush=True); reader.read(10**9)"
    )
    command, other = [sys.executable, "-c", script, service.endpoint], {"scanner.rows": 9}
    with subprocess.Popen(
        command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE
    ) as stalled:
        try:
            assert stalled.stdout.readline()
            stalled.send_signal(signal.SIGSTOP)
            with (
                reading(tiny, [service.endpoint], timeout_s=60) as one,
                reading(load_recipe(tiny, other), [service.endpoint], timeout_s=60) as two,
            ):
                while len(one.made_by) < 2 or len(two.made_by) < 2:
                    one.read()
                    two.read()
            stalled.send_signal(signal.SIGCONT)
            time.sleep(0.3)
            assert stalled.poll() is None
        finally:
            stalled.kill()


def test_an_own_pool_is_private_and_leaves_nothing():
    with Pool(1, ["cpu"]) as pool:
        folder, pid = Path(pool.endpoint.removeprefix("ipc://")).parent, first(pool).pid
        modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())]
        assert modes == [0o700, 0o600, 0o600]
    assert not folder.exists() and not is_running(pid)


def test_workers_end_with_a_killed_parent_even_if_frozen_or_if_its_fork_lives():
    script = (
        "import os; from xrayfeed.generator.service.pool import Pool; pool = Pool(2)\n"
        "if os.fork(): print(pool.endpoint, *(w.pid for w in pool.roster().workers), flush=True)\n"
        "os.read(0, 1); os._exit(0)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        address, *pids = parent.stdout.readline().split()
        assert len(pids) == 2 and all(map(is_running, pids))
        os.kill(int(pids[0]), signal.SIGSTOP)
        time.sleep(0.1)
        parent.kill()
        wait_until(lambda: not any(map(is_running, pids)))
    assert not Path(address.removeprefix("ipc://")).parent.exists()


def test_an_address_in_use_is_named_and_left_alone(service, tmp_path):
    with pytest.raises(WireError, match=f"cannot listen on {service.endpoint}: Address already"):
        Pool(1, address=service.endpoint)
    notes = tmp_path.parent / f"notes{os.getpid()}"
    notes.write_text("mine")
    with pytest.raises(WireError, match="File exists"):
        Pool(1, address=f"ipc://{notes}")
    assert notes.read_text() == "mine"
