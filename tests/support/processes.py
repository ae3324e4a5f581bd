import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from xrayfeed.generator.service import supervisor

XRAYFEED = shutil.which("xrayfeed", path=Path(sys.executable).parent) or shutil.which("xrayfeed")


def use_faulty_workers(patch, folder):
    patch.setattr(supervisor, "PROGRAM", "support.faulty_worker")
    patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    patch.setenv("FAULTS", str(folder))


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


def wait_until(condition, timeout_s=20):
    end_s = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < end_s, "waited in vain"
        time.sleep(0.05)


def heed_ctrl_c():
    """A background job, such as CI's, ignores SIGINT and hands that on to its children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(*arguments, **options):
    """A running `xrayfeed serve`, with its `endpoint`."""
    command = [XRAYFEED, "serve", "--port", "0", "--device", "cpu", "--json", *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, preexec_fn=heed_ctrl_c, **options
    ) as server:
        try:
            [server.endpoint] = json.loads(server.stdout.readline())["endpoints"]
            yield server
        finally:
            server.terminate()
