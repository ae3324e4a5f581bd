"""A recipe together with its model files, which it names by hash: all that a generator needs."""

import hashlib
import io
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.loading import MAX_RECIPE_BYTES, RecipeLike, load_recipe, to_toml
from xrayfeed.protocol.recipes.recipe import Recipe, models_of, with_models
from xrayfeed.protocol.recipes.schema.physics import Spectrum
from xrayfeed.protocol.recipes.schema.sources import BUILTIN_MODELS
from xrayfeed.protocol.recipes.spectrum_file import read_spectrum
from xrayfeed.protocol.runs import MODELS
from xrayfeed.protocol.support.files import reserved, write_bytes

MAX_MODEL_FILE_BYTES = 2**30


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    model_files: dict[str, bytes]

    @classmethod
    def load(cls, source: RecipeLike) -> Self:
        recipe = load_recipe(source)
        models, files = [], {}
        for model in models_of(recipe):
            if model.parts or (
                model.is_archive and model.file and model.file[-4:].lower() != ".zip"
            ):
                model = model.holding(_archive(model.parts or {"": str(model.file)}))
            elif model.file:
                model = model.holding(_read_model_file(Path(model.file)))
            if model.sha256:
                if not model.data:
                    raise InputError("give a model or its file's path, not its sha256")
                files[model.sha256] = model.data
            models.append(model)
        recipe = recipe.with_spectra([with_lines(spectrum) for spectrum in recipe.spectra])
        return cls(with_models(recipe, models), files)

    @cached_property
    def recipe_json(self) -> str:
        """The part of the recipe that generators act on."""
        return self.recipe.model_dump_json(exclude={"description", "training"})

    def check_size(self) -> None:
        """A worker would refuse it, or drop a message that is far too long without a word."""
        if len(self.recipe_json.encode()) > MAX_RECIPE_BYTES:
            raise InputError(
                "with its spectra, the recipe is over the limit of 1 MiB; give them fewer lines"
            )

    @property
    def fingerprint(self) -> str:
        """Equal for jobs that make the same images, whichever labels they ask for."""
        ignored = {"description", "training", "labels"}
        return sha256(self.recipe.model_dump_json(exclude=ignored, exclude_defaults=True).encode())

    def save(self, path: Path) -> None:
        """Write the recipe with its models beside it, so that the folder can be moved."""
        models = []
        for model in models_of(self.recipe):
            if model.sha256:
                data, model = self.model_files[model.sha256], model.in_folder(MODELS)
                write_bytes(path.parent / str(model.file), data)
            models.append(model)
        write_bytes(path, to_toml(with_models(self.recipe, models)).encode())


def save_recipe(recipe: RecipeLike, path: str | Path, force: bool = False) -> None:
    """Write a recipe as a TOML file, with its models in a folder `models` beside it."""
    job = Job.load(recipe)
    with reserved([Path(path)], force):
        job.save(Path(path))


def with_lines(spectrum: Spectrum) -> Spectrum:
    """The spectrum with its file's content in place of the path."""
    if spectrum.file is None:
        return spectrum
    return spectrum.model_copy(update={"file": None, "lines": read_spectrum(Path(spectrum.file))})


def _archive(parts: dict[str, str]) -> bytes:
    """The same files always give the same bytes."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, path in zip(parts, map(Path, parts.values()), strict=True):
            archive.writestr(zipfile.ZipInfo(name + path.suffix.lower()), _read_model_file(path))
    return buffer.getvalue()


def _read_model_file(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(
            f"there is no file {path}; make a model with `xrayfeed model`, give a mesh, "
            f"or name a built-in model: {', '.join(BUILTIN_MODELS)}"
        )
    if path.stat().st_size > MAX_MODEL_FILE_BYTES:
        raise InputError(f"{path} is over the limit of 1 GiB for a model; bin the volume first")
    return path.read_bytes()
