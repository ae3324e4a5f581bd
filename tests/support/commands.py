import io
import signal
import sys
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from unittest.mock import patch

from xrayfeed.cli.main import main


def command(*arguments):
    """The exit code, output and errors of `xrayfeed`, as a new process would give them."""
    with ExitStack() as stack:
        printed = stack.enter_context(redirect_stdout(io.StringIO()))
        complaints = stack.enter_context(redirect_stderr(io.StringIO()))
        stack.enter_context(patch.object(sys, "argv", ["xrayfeed", *map(str, arguments)]))
        for ending in (signal.SIGTERM, signal.SIGHUP):
            stack.callback(signal.signal, ending, signal.getsignal(ending))
        try:
            code = main()
        except SystemExit as ended:
            code = ended.code
    if isinstance(code, str):
        return 1, printed.getvalue(), f"{complaints.getvalue()}{code}\n"
    return code or 0, printed.getvalue(), complaints.getvalue()
