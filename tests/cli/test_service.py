"""`serve`, `status` and `keys`, run as a user runs them."""

import os
import signal
import stat
import subprocess
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.processes import XRAYFEED, free_port, is_running, serving, wait_until

QUICK = ["--network", "test_resnet", "--set", "training.validation_tuples=32"]


def totals(text):
    families = text_string_to_metric_families(text)
    return {each.name: sum(sample.value for sample in each.samples) for each in families}


def test_a_pool_with_keys_feeds_commands_and_shows_its_status(run, tmp_path, monkeypatch):
    made, port = run("keys"), free_port()
    with serving("--key", made["pool"], "--metrics-port", port, cwd=tmp_path) as server:
        assert server.endpoint.startswith("tcp://127.0.0.1:")
        where = ["--endpoint", server.endpoint]
        assert "needs a key" in run("status", *where, fails=True)
        trained = run(
            "train", "demo", "-o", "run", "--steps", 20, *QUICK, *where, "--key", *made["trainers"]
        )
        monkeypatch.setenv("XRAYFEED_KEY", str(tmp_path / made["trainers"][0]))
        scored = run("evaluate", "run", "--tuples", 32, *where)
        timed = run("bench", "demo", "--seconds", 0.3, *where)

        workers = run("status", *where)["workers"]
        os.kill(workers[0]["pid"], signal.SIGKILL)
        wait_until(lambda: run("status", *where)["workers"][0]["restarts"] == 1)
        shown = subprocess.check_output([XRAYFEED, "status", *where], text=True)
        printed = subprocess.check_output([XRAYFEED, "status", "--prometheus", *where], text=True)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        scraped = direct.open(f"http://127.0.0.1:{port}/metrics").read().decode()
    assert server.returncode == 0 and not is_running(workers[1]["pid"])
    assert "nothing listens" in run("status", *where, fails=True)

    assert (scored["accuracy"], scored["confusion"]) == (trained["accuracy"], trained["confusion"])
    assert timed["runs"][0]["workers"] == 2 and timed["tuples_per_s"] > 0
    assert sum(each["tuples"] for each in workers) >= sum(trained["tuples_by_worker"].values())
    assert all(each["memory_bytes"] > 5e7 and each["device"][:3] == "cpu" for each in workers)
    assert f"{workers[0]['worker']}, last error: it was killed" in shown
    for metrics in map(totals, (printed, scraped)):
        assert metrics["xrayfeed_worker_restarts"] == metrics["xrayfeed_worker_errors"] == 1
        assert metrics["xrayfeed_worker_tuples"] >= sum(each["tuples"] for each in workers)
    assert (tmp_path / "run" / "preview.png").exists()
    assert "pass --resume" in run("train", "demo", "-o", "run", fails=True)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_socket_file_is_private_and_goes_with_its_pool(run, tmp_path_factory, ending):
    folder = Path(tmp_path_factory.mktemp("s"))
    with serving("--socket", folder / "s", "--workers", 1, umask=0) as server:
        assert [stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()] == [0o600] * 2
        [worker] = run("status", "--endpoint", folder / "s")["workers"]
        server.send_signal(ending)
        assert server.wait() == (-ending if ending == signal.SIGKILL else 0)
    wait_until(lambda: not is_running(worker["pid"]))
    assert not list(folder.iterdir())
