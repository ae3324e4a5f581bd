"""Prints docs/reference.md from the recipe's schema.

.venv/bin/python scripts/reference.py > docs/reference.md
"""

import ast
import inspect
import json
import re
from collections.abc import Iterator
from itertools import pairwise
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from xrayfeed.protocol.recipes.schema.physics import Detector, Spectrum, Substance
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe
from xrayfeed.protocol.recipes.schema.sources import ModelSource
from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe
from xrayfeed.protocol.recipes.schema.values import Limits, Section

OPENING = """\
# Recipe reference

`scripts/reference.py` makes this page from the schema. [Recipes](recipes.md) explains spans and
classes; [The line](line.md), [Dual-energy CT](dual-energy.md) and [Physics](physics.md) the rest.
"""
# Each stands once, wherever it is used.
SHARED = {
    Spectrum: "[[spectra]]",
    Detector: "[detector]",
    Substance: "material",
    ModelSource: "model",
}
WIRE_ONLY = ("sha256", "archive", "data", "stl")
_NOUNS = {bool: "true or false", int: "whole number", float: "number", str: "text"}


def meanings(section: type) -> dict[str, str]:
    """The string under each field, here or in a base class."""
    found = {}
    for each in reversed(section.__mro__[: section.__mro__.index(Section)]):
        for field, text in pairwise(ast.parse(inspect.getsource(each)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                found[field.target.id] = text.value.value
    return found


def allowed(kind: Any, rules: list, nested: list) -> str:
    """Sections that it holds are added to `nested`."""
    origin, inner = get_origin(kind), get_args(kind)
    rules = [
        r for rule in rules for r in (rule.metadata if isinstance(rule, FieldInfo) else [rule])
    ]
    if origin is Annotated:
        return allowed(inner[0], [*rules, *inner[1:]], nested)
    if origin in (Union, UnionType):
        return allowed(next(each for each in inner if each is not NoneType), rules, nested)
    for rule in rules:
        if isinstance(limits := getattr(rule, "func", None), Limits):
            noun = "whole span" if limits.whole else "span" if limits.neutral is None else "spans"
            return f"{noun}, {_number(limits.least)} to {_number(limits.most)}"
    keys = "ge", "gt", "le", "lt", "max_length"
    bounds = {key: getattr(rule, key) for rule in rules for key in keys if hasattr(rule, key)}
    most = f" of up to {bounds['max_length']}" if "max_length" in bounds else ""
    if origin is Literal:
        return " or ".join(f"`{json.dumps(each)}`" for each in inner)
    if origin is tuple and inner[-1] is not ...:
        return "pair"
    if origin in (tuple, dict):
        noun = "list" if origin is tuple else "table"
        return f"{noun}{most}: {allowed(inner[origin is dict], [], nested)}"
    if kind in SHARED:
        return f"[{SHARED[kind].strip('[]')}](#{SHARED[kind].strip('[]')})"
    if issubclass(kind, Section):
        nested.append(kind)
        return "section"
    words = {"ge": "from", "gt": "over", "le": "to", "lt": "to under"}
    ends = " ".join(f"{words[key]} {_number(bounds[key])}" for key in words if key in bounds)
    return ", ".join(filter(None, [_NOUNS[kind], ends]))


def default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    for rule in field.metadata:
        if (neutral := getattr(getattr(rule, "func", None), "neutral", None)) is not None:
            return f"`{neutral}`"
    value = getattr(field.default, "name", field.default)
    if isinstance(value, Section) or value in (None, (), {}, ""):
        return ""
    value = _short(value)
    return f"`{_number(value) if isinstance(value, float) else json.dumps(value)}`"


def _number(value: float) -> str:
    return (
        re.sub(r"e\+?(-?)0*", r"e\1", f"{value:g}") if float(f"{value:g}") == value else str(value)
    )


def _short(value: Any) -> Any:
    """A span of one value is that value."""
    if not isinstance(value, tuple):
        return value
    return value[0] if len(value) == 2 and value[0] == value[1] else list(map(_short, value))


def tables(section: type[Section], title: str, path: str) -> Iterator[str]:
    known, later = meanings(section), []
    yield f"\n### {title}\n"
    if section.__doc__:
        yield f"{section.__doc__}\n"
    yield "| key | takes | default | meaning |\n|---|---|---|---|"
    for key, field in section.model_fields.items():
        if key in WIRE_ONLY:
            continue
        takes = allowed(field.annotation, field.metadata, nested := [])
        later += [(each, f"{path}{key}", "list" in takes) for each in nested]
        if key in known or not nested:
            yield f"| `{key}` | {takes} | {default(field)} | {known[key]} |"
    for inner, dotted, is_list in later:
        yield from tables(inner, f"`[[{dotted}]]`" if is_list else f"`[{dotted}]`", f"{dotted}.")


def page() -> Iterator[str]:
    yield OPENING.rstrip()
    for title, recipe in (("Radiographs", RadiographRecipe), ("Tomograms", TomogramRecipe)):
        yield f"\n## {title}"
        yield from tables(recipe, "Top level", "")
    yield "\n## In both"
    for section, name in SHARED.items():
        yield from tables(
            section, f"`{name}`" if "[" in name else name.title(), f"{name.strip('[]')}."
        )


if __name__ == "__main__":
    print("\n".join(page()))
