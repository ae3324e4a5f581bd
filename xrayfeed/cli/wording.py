"""Rewrites the arguments that the library's messages name as the commands' options."""

import re
import shlex
from functools import cache

from typer import Typer
from typer.main import get_command

_ARGUMENT = re.compile(r"`(\w+)(?:=([^`]+))?`")


def as_options(app: Typer, text: str) -> str:
    """`flats` becomes --flats, `check=False` --no-check, and `unit='1/cm'` --unit 1/cm."""

    def rewritten(found: re.Match[str]) -> str:
        name, value = found.groups()
        if name not in (known := _options(app)):
            return found[0]
        on, off = known[name]
        if value in (None, "True", "False"):
            return off if value == "False" else on
        return f"{on} " + shlex.quote(value.strip("'"))

    return _ARGUMENT.sub(rewritten, text)


@cache
def _options(app: Typer) -> dict[str, tuple[str, str]]:
    """By the argument's name: its option, and the one that turns it off."""
    commands = get_command(app).commands.values()  # type: ignore[attr-defined]
    options = (each for command in commands for each in command.params if each.opts[0][0] == "-")
    known: dict[str, tuple[str, str]] = {}
    for each in options:
        on = max(each.opts, key=len)
        known.setdefault(each.name, (on, (*each.secondary_opts, on)[0]))
    # Messages mean `train`'s, and not the first index of `preview` or `export`.
    return known | {"start": ("--from", "--from")}
