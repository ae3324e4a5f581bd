"""Prints docs/api.md, from the docstrings of what `import xrayfeed` gives."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

import xrayfeed
from xrayfeed.workflows.arguments import ImageOptions, ScanOptions

OPENING = """\
# Python reference

`scripts/api.py` makes this page from the docstrings. [The library](library.md) has examples.

These arguments mean the same wherever they occur:

| argument | meaning |
|---|---|
| `recipe`, `changes` | as in [`load_recipe`](#load_recipe) |
| `device` | `auto`, `cpu`, `cuda` or `cuda:N` |
| `force` | replace results that exist |
| `seed` | with the recipe and an index, it fixes a tuple; by default a run's own, or 0 |
| `workers`, `endpoints`, `key`, `timeout_s` | as in [`TupleStream`](#tuplestream) |
| `network` | with a run's folder: [your own](library.md), if the run has one |"""
_SECTIONS = {
    "Scans and models": "inspect reconstruct calibrate build_model compare",
    "Recipes and tuples": "load_recipe save_recipe preset_names preview TupleStream TupleSource",
    "Networks": "train load_run evaluate predict pod export",
    "Physics": "material material_names spectrum",
    "The service": "serve status make_keys bench doctor",
}


def signature(function: Any, name: str) -> str:
    """As it stands in the source, where types have their short names."""
    [tree] = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(tree, ast.FunctionDef)
    for argument in (*tree.args.args, *tree.args.kwonlyargs, *filter(None, [tree.args.kwarg])):
        argument.annotation = None
    tree.args.args = [each for each in tree.args.args if each.arg not in ("self", "cls")]
    returned = ast.unparse(tree.returns).strip("'") if tree.returns else "None"
    return f"{name}({ast.unparse(tree.args)})" + f" -> {returned}" * (returned != "None")


def prose(thing: Any) -> Iterator[str]:
    text, *listed = re.split(r"\n+(?:Args|Attributes):\n", inspect.cleandoc(thing.__doc__))
    yield f"{text}\n"
    for block in listed:
        for name, meaning in re.findall(r"(?ms)^    (\w+): (.*?)(?=^    \w+: |\Z)", block):
            yield f"- `{name}`: {' '.join(meaning.split())}"
        yield ""


def entry(name: str) -> Iterator[str]:
    thing = getattr(xrayfeed, name)
    yield f"### {name}\n"
    if is_dataclass(thing):
        names = [f"`{each.name}`" for each in fields(thing) if each.name[0] != "_"]
        yield f"Fields: {', '.join(names)}.\n"
    elif inspect.isfunction(function := thing.__init__ if inspect.isclass(thing) else thing):
        lines = textwrap.wrap(signature(function, name), 100, subsequent_indent="    ")
        yield from ("```text", *lines, "```\n")
    yield from prose(thing)
    ours = [c for c in getattr(thing, "__mro__", ()) if c.__module__.startswith("xrayfeed")]
    members = {key: member for c in reversed(ours) for key, member in vars(c).items()}
    told = [
        f"- `.{key if isinstance(member, property) else signature(member, key)}`: "
        + inspect.cleandoc(member.__doc__).partition("\n")[0]
        for key, member in members.items()
        if key[0] != "_" and (isinstance(member, property) or inspect.isfunction(member))
        if member.__doc__
    ]
    yield from (*told, "") if told else ()


def page() -> Iterator[str]:
    yield OPENING
    for kind, page in ((ScanOptions, "scans"), (ImageOptions, "real-images")):
        keys = ", ".join(f"`{key}`" for key in kind.__annotations__)
        yield f"| `**reading`, for [{page.replace('-', ' ')}]({page}.md) | {keys} |"
    yield ""
    listed = " ".join(_SECTIONS.values()).split()
    # `Recipe` is a union, whose keys have a page of their own.
    others = [name for name in xrayfeed.__all__ if name not in (*listed, "Recipe")]
    for title, names in (_SECTIONS | {"Results, models and errors": " ".join(others)}).items():
        yield f"## {title}\n"
        for name in names.split():
            yield from entry(name)


if __name__ == "__main__":
    print("\n".join(page()).rstrip())
