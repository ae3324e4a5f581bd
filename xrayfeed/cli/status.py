"""The command that shows running pools."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from xrayfeed.cli import options

if TYPE_CHECKING:
    from xrayfeed.protocol.wire.messages import WorkerStatus

_ANSWER_S = 4.0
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
    from xrayfeed.protocol.errors import InputError, WireError
    from xrayfeed.protocol.wire.connection import ask_roster
    from xrayfeed.protocol.wire.endpoints import check_endpoint, resolve
    from xrayfeed.protocol.wire.keys import find_key

    if prometheus and as_json:
        raise InputError("pass --prometheus or --json, but not both")
    own_key, idle, problems = find_key(key), [], []
    workers: dict[str, WorkerStatus] = {}
    for endpoint in map(check_endpoint, endpoints or ["127.0.0.1"]):
        found: list[WorkerStatus] = []
        if not (addresses := resolve(endpoint)):
            problems.append(f"{endpoint}: no such host")
        for address in addresses:
            try:
                found += ask_roster(address, own_key, _ANSWER_S).workers
            except WireError as error:
                problems.append(f"{address}: {error}")
        if not any(worker.state == "serving" for worker in found):
            idle.append(endpoint)
        workers |= {worker.worker: worker for worker in found}
    if prometheus:
        from prometheus_client import generate_latest

        from xrayfeed.generator.service.metrics import registry_of

        print(generate_latest(registry_of(workers.values)).decode(), end="")
    elif workers or as_json:
        each = [worker.model_dump(mode="json") for worker in workers.values()]
        rate = sum(worker.tuples_per_s for worker in workers.values())
        lines = options.table([_HEADER, *map(_row, workers.values())])
        lines += [f"{w.worker}, last error: {w.last_error}" for w in workers.values() if w.errors]
        result = {"ok": not idle, "tuples_per_s": rate, "workers": each, "problems": problems}
        options.report(result, lines, as_json)
    for problem in problems:
        typer.echo(problem, err=True)
    if idle:
        hint = "" if endpoints else "; start `xrayfeed serve`, or name a pool with --endpoint"
        raise WireError(f"found no serving worker at {', '.join(idle)}{hint}")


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
