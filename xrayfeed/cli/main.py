"""The command's entry point."""

import signal
import sys
from functools import partial

import typer

from xrayfeed.cli import (
    bench,
    doctor,
    evaluate,
    export,
    inspecting,
    model,
    physics,
    pod,
    predict,
    recipes,
    scans,
    serve,
    status,
    train,
)
from xrayfeed.cli.wording import as_options
from xrayfeed.protocol.errors import XrayfeedError, install_hint, rewording

app = typer.Typer(
    help="Fresh, labelled X-ray images, streamed into a trainer.",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    recipes.recipes,
    recipes.preview,
    physics.material,
    physics.spectrum,
    inspecting.inspect,
    scans.reconstruct,
    model.model,
    scans.calibrate,
    scans.compare,
    serve.serve,
    status.status,
    serve.keys,
    train.train,
    evaluate.evaluate,
    predict.predict,
    pod.pod,
    export.export,
    bench.bench,
    doctor.doctor,
):
    app.command()(command)


def main() -> None:
    # As exceptions, they let pools close, drafts go and a trainer save its checkpoint.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    before = rewording.set(partial(as_options, app))
    try:
        app()
    except Exception as error:
        if hint := install_hint(error):
            sys.exit(f"error: {hint}")
        if isinstance(error, XrayfeedError | OSError):
            sys.exit(f"error: {as_options(app, str(error))}")
        raise
    finally:
        rewording.reset(before)
