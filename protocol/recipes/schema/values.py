"""The kinds of value that a recipe is made of."""

import difflib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

Span = tuple[float, float]
"""Drawn uniformly for each tuple. A recipe gives `[low, high]`, or one number for a fixed value."""

Spans = dict[str, Span]
"""A span for each of x, y and z. A recipe gives one for all, or a table of some."""

AXES = ("x", "y", "z")


def shown(value: object) -> str:
    """A value much as it stood in the recipe, cut short."""
    text = json.dumps(value, default=str, ensure_ascii=False)
    return text if len(text) <= 80 else text[:77] + "..."


def choices(word: str, allowed: Iterable[str]) -> str:
    names = list(allowed)
    close = difflib.get_close_matches(word, names, n=1)
    hint = f"did you mean {close[0]}? " if close else ""
    return f"{hint}allowed: {', '.join(names)}"


@dataclass(frozen=True)
class Limits:
    """Of a span. With a `neutral` value, of one for each axis."""

    least: float
    most: float
    whole: bool = False
    neutral: float | None = None

    def __call__(self, value: Any) -> Span | Spans:
        if self.neutral is None:
            return self._span(value)
        given = _folded(value) if isinstance(value, dict) else dict.fromkeys(AXES, value)
        if not set(given) <= set(AXES):
            raise ValueError("the axes are x, y and z")
        return {axis: self._span(given.get(axis, self.neutral)) for axis in AXES}

    def _span(self, value: Any) -> Span:
        pair = value if isinstance(value, list | tuple) else (value, value)
        kinds = (int,) if self.whole else (int, float)
        if (
            len(pair) != 2
            or any(isinstance(end, bool) or not isinstance(end, kinds) for end in pair)
            or not self.least <= pair[0] <= pair[1] <= self.most
        ):
            kind = "a whole number" if self.whole else "a number"
            raise ValueError(
                f"should be {kind} from {self.least:g} to {self.most:g}, or [low, high] within that"
            )
        return pair[0], pair[1]


def span(least: float, most: float, *, whole: bool = False) -> BeforeValidator:
    return BeforeValidator(Limits(least, most, whole))


def spans(least: float, most: float, *, neutral: float) -> BeforeValidator:
    return BeforeValidator(Limits(least, most, neutral=neutral))


def fold(word: Any) -> Any:
    return word.strip().lower().replace("-", "_") if isinstance(word, str) else word


def _folded(table: dict[Any, Any]) -> dict[str, Any]:
    folded = {fold(str(key)): value for key, value in table.items()}
    if len(folded) < len(table):
        raise ValueError("two keys differ only in spelling; keep one")
    return folded


any_case = BeforeValidator(fold)


class UnknownKeyError(ValueError):
    def __init__(self, key: str, value: object, allowed: Iterable[str]) -> None:
        super().__init__(f"unknown key; {choices(key, allowed)}")
        self.key = key
        self.value = value


class Section(BaseModel):
    """A table of a recipe. Keys may be in any letter case; unknown ones are mistakes."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        folded = _folded(table)
        for key, value in folded.items():
            if key not in cls.model_fields:
                raise UnknownKeyError(key, value, cls.model_fields)
        return folded
