"""The command that shows running pools."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

import xrayfeed
from xrayfeed.cli import options
from xrayfeed.protocol.errors import InputError, WireError, rewording
from xrayfeed.reports.text import table

if TYPE_CHECKING:
    from xrayfeed.protocol.wire.messages import WorkerStatus

_HEADER = (
    "worker",
    "device",
    "state",
    "tuples/s",
    "busy",
    "tuples",
    "memory",
    "errors",
    "restarts",
)


def status(
    endpoints: options.Endpoints = None,
    key: options.KeyFile = None,
    prometheus: Annotated[
        bool, Option("--prometheus", help="Print metrics in Prometheus's text format.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Show a running pool's workers. The exit code is 1 unless one of them serves."""
    if prometheus and as_json:
        raise InputError("pass --prometheus or --json, but not both")
    found = xrayfeed.status(endpoints, key=key)
    if prometheus:
        print(found.prometheus(), end="")
    elif found.workers or as_json:
        each = [worker.model_dump(mode="json") for worker in found.workers]
        lines = table([_HEADER, *map(_row, found.workers)])
        lines += [f"{w.worker}, last error: {w.last_error}" for w in found.workers if w.errors]
        result = {
            "ok": not found.idle,
            "tuples_per_s": found.tuples_per_s,
            "workers": each,
            "problems": found.problems,
        }
        options.report(result, lines, as_json)
    for problem in found.problems:
        typer.echo(rewording.get()(problem), err=True)
    if found.idle:
        hint = "" if endpoints else "; start `xrayfeed serve`, or name a pool with --endpoint"
        raise WireError(f"found no serving worker at {', '.join(found.idle)}{hint}")


def _row(worker: "WorkerStatus") -> tuple[object, ...]:
    memory = f"{worker.memory_bytes / 1e9:.2f} GB"
    if worker.gpu_used_bytes is not None:
        memory += f", GPU {worker.gpu_used_bytes / 1e9:.1f} GB"
    rates = f"{worker.tuples_per_s:,.1f}", f"{worker.busy_share:.0%}", f"{worker.tuples:,}"
    return (
        worker.worker,
        worker.device,
        worker.state,
        *rates,
        memory,
        worker.errors,
        worker.restarts,
    )
