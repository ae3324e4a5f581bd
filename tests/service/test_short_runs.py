"""Short versions of the runs in docs/benchmarks.md."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def script(name, *arguments):
    path = Path(__file__).parents[2] / "scripts" / name
    return json.loads(subprocess.check_output([sys.executable, path, *map(str, arguments)]))


def five_free_ports():
    # Below those that the system hands out by itself.
    for first in range(25555, 26555, 5):
        with suppress(OSError), ExitStack() as stack:
            for port in range(first, first + 5):
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            return first


def test_no_fault_loses_repeats_or_changes_a_tuple():
    options = ["--tuples", 10_000, "--faults", 5, "--long-share", 0, "--port", five_free_ports()]
    result = script("faults.py", *options)
    assert result["wrong_batches"] == 0 and result["tuples"] >= 10_000
    assert len(result["faults"]) == 5


def test_memory_stays_flat_and_an_idle_trainer_gets_no_flood():
    result = script("soak.py", "--minutes", 0.3)
    # A tuple is 20 kB, so keeping even one in ten would add more than this.
    assert result["tuples"] > 1000 and result["made_ahead_of_an_idle_trainer"] <= 8 * 32
    for side in ("trainer", "pool", "worker 0", "worker 1"):
        assert result[side]["last_mb"] - result[side]["first_mb"] < 5 + 0.002 * result["tuples"]


def test_damaged_input_is_refused_and_the_pool_serves_on():
    result = script("fuzz.py", "--inputs", 6000)
    assert sum(result["refused"].values()) == 6000 and result["sent_to_the_pool"] > 4000
    assert result["serves"] and result["worker_errors"] == 0
