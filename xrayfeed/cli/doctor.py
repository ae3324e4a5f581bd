"""The command that checks an installation."""

import typer

import xrayfeed
from xrayfeed.cli import options
from xrayfeed.reports.text import table


def doctor(as_json: options.AsJson = False) -> None:
    """Check the libraries, the GPU driver, the kernels and the wire."""
    found = xrayfeed.doctor()
    rows = [("ok" if each.ok else "FAILED", each.name, each.detail) for each in found.checks]
    options.report({"ok": found.ok, "checks": list(map(vars, found.checks))}, table(rows), as_json)
    raise typer.Exit(0 if found.ok else 1)
