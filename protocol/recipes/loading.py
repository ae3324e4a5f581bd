"""Recipes from presets, TOML files and plain tables, with mistakes put in the user's terms."""

import json
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import tomli_w
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.recipe import Recipe, kind_of, models_of, with_models
from xrayfeed.protocol.recipes.schema.values import UnknownKeyError, choices, fold, shown

MAX_RECIPE_BYTES = 2**20
_PRESETS = Path(__file__).with_name("presets")

RecipeLike = Recipe | Mapping[str, Any] | str | os.PathLike[str]
Part = TypeVar("Part", bound=BaseModel)


def preset_names() -> list[str]:
    """The names that `load_recipe` takes."""
    return sorted(path.stem for path in _PRESETS.glob("*.toml"))


def preset_path(name: str) -> Path:
    if name.lower() not in preset_names():
        raise InputError(f"no preset or recipe file {name}; {choices(name, preset_names())}")
    return _PRESETS / f"{name.lower()}.toml"


def load_recipe(source: RecipeLike, changes: Mapping[str, Any] | None = None) -> Recipe:
    """Load a recipe from a preset's name, a TOML file, or a dict with the same keys.

    A dict may hold NumPy's numbers and arrays, paths, and models in place of their files.

    Args:
        changes: dotted keys with their values, as in `{"scanner.rows": 64}`; `None` removes a
            key. `spectra[0].kvp` is a key of the first spectrum, and `spectra.kvp` of each.
            Files are relative to the recipe's file, or else to the working directory.
    """
    if isinstance(source, Recipe):
        recipe = source
    elif isinstance(source, Mapping):
        recipe = _placed(parse_recipe(plain(source), "the recipe"), Path.cwd())
    elif isinstance(source, str | os.PathLike):
        recipe = _read(Path(source).expanduser())
    else:
        raise InputError(
            f"a recipe is a preset's name, a TOML file or a dict, got {type(source).__name__}"
        )
    if not changes:
        return recipe
    table = recipe.model_dump(mode="json", exclude_none=True)
    for dotted, value in changes.items():
        _change(table, re.split(r"[.\[]", dotted.replace("]", "")), plain(value), dotted)
    changed = parse_recipe(table, "the changed recipe")
    # The table has only the hashes of models that are in memory.
    held = {model.sha256: model.data for model in models_of(recipe)}
    models = [
        m.model_copy(update={"data": m.data or held.get(m.sha256)}) for m in models_of(changed)
    ]
    return with_models(changed, models)


def plain(value: Any) -> Any:
    """With Python's own numbers, lists, dicts and text in place of arrays, paths and the like."""
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(plain, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if getattr(value, "ndim", 0) > 2:
        raise InputError("a recipe takes a volume as a model; make one with xrayfeed.build_model")
    return value.tolist() if hasattr(value, "tolist") else value


def parse_recipe(table: object, origin: str) -> Recipe:
    return parse_part(kind_of(table), table, origin)


def parse_recipe_json(text: str, origin: str) -> Recipe:
    if len(text) > MAX_RECIPE_BYTES:
        raise InputError(f"{origin} is over the limit of 1 MiB")
    try:
        return parse_recipe(json.loads(text), origin)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not JSON: {error}") from None


def parse_part(kind: type[Part], table: object, origin: str) -> Part:
    try:
        return kind.model_validate(table)
    except ValidationError as error:
        details = error.errors()
        # A list whose only item is wrong is also reported as too short.
        causes = [each for each in details if each["type"] != "too_short"] or details
        lines = "".join(f"\n  {_explain(each)}" for each in causes[:10])
        raise InputError(f"mistake in {origin}:{lines}") from None


def read_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise InputError(f"{path} is over 1 MiB, so it is no recipe; give a TOML file")
    try:
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; give a TOML file saved as UTF-8") from None
    except (ValueError, RecursionError) as error:
        # As a literal, the line shows what cannot be seen, such as a pasted no-break space.
        at = re.search(r"at line (\d+)", str(error))
        line = ": " + repr(text.split("\n")[int(at[1]) - 1][:100]) if at else ""
        raise InputError(f"{path} is not valid TOML: {error}{line}") from None


def to_toml(recipe: Recipe) -> str:
    unused = set() if recipe.spectra or not recipe.detector.noise else {"spectra", "detector"}
    return tomli_w.dumps(recipe.model_dump(mode="json", exclude_none=True, exclude=unused))


def _change(inner: Any, keys: list[str], value: Any, dotted: str) -> None:
    key: Any = keys[0]
    if isinstance(inner, list) and key.isdecimal():
        if (key := int(key)) >= len(inner):
            raise InputError(f"{dotted}: that list has {len(inner)} entries, counted from 0")
    elif isinstance(inner, list) and inner:
        for each in inner:
            _change(each, keys, value, dotted)
        return
    elif isinstance(inner, dict):
        key = next((known for known in inner if fold(known) == fold(key)), key)
    else:
        raise InputError(f"{dotted}: what comes before {key} holds no keys; set it as a whole")
    present = isinstance(inner, list) or key in inner
    if keys[1:]:
        _change(inner[key] if present else inner.setdefault(key, {}), keys[1:], value, dotted)
    elif value is None and present:
        del inner[key]
    else:
        inner[key] = value


def _read(path: Path) -> Recipe:
    if not path.is_file():
        path = preset_path(str(path))
    if path.suffix.lower() == ".npz":
        raise InputError(f"{path} is a model; give its recipe, such as {path.with_suffix('.toml')}")
    return _placed(parse_recipe(read_toml(path), str(path)), path.absolute().parent)


def _placed(recipe: Recipe, folder: Path) -> Recipe:
    def within(file: str) -> str:
        return str(folder / Path(file).expanduser())

    def placed(part: Any) -> Any:
        paths = {"file": part.file and within(part.file)}
        if files := getattr(part, "parts", None):
            paths["parts"] = {name: within(file) for name, file in files.items()}
        return part.model_copy(update=paths)

    recipe = recipe.with_spectra([placed(spectrum) for spectrum in recipe.spectra])
    return with_models(recipe, [placed(model) for model in models_of(recipe)])


def _explain(error: ErrorDetails) -> str:
    place, value = list(error["loc"]), error["input"]
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, UnknownKeyError):
        place, value = [*place, cause.key], cause.value
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)[1:]
    rule = str(cause or error["msg"]).removeprefix("Input ")
    if error["type"] == "missing":
        return f"{key} is missing"
    if error["type"] == "tuple_type":
        rule = "should be a list, in square brackets"
    if error["type"] == "model_type":
        rule = "should be a table of keys"
    if isinstance(value, dict) and len(place) <= 1 + (place[:1] == ["spectra"]):
        return f"[{key}]: {rule}" if key else rule
    return f"{key} = {shown(value)}: {rule}"
