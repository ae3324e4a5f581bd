"""Where a product's or a contaminant's shape comes from."""

import hashlib
from typing import Annotated, Any, Literal, Protocol, Self, get_args, runtime_checkable

from pydantic import Field, StrictBytes, StrictInt, model_validator

from xrayfeed.protocol.recipes.schema.values import Section, any_case
from xrayfeed.protocol.splits import Split

Builtin = Literal["avocado", "clay", "fillet", "casting"]
BUILTIN_MODELS = get_args(Builtin)
MESH_SUFFIXES = ".stl", ".obj", ".ply", ".3mf"


@runtime_checkable
class ModelInMemory(Protocol):
    """The generator's `ObjectModel`."""

    def to_bytes(self) -> bytes: ...

    def volumes_mm3(self) -> list[float]: ...


class ModelSource(Section):
    """A built-in name, a file's path, or a table of these keys."""

    builtin: Annotated[Builtin, any_case] | None = None
    """A synthetic object."""
    variant: StrictInt = Field(0, ge=0, lt=2**31)
    """Another individual of it."""
    binning: StrictInt = Field(1, ge=1, le=16)
    """Coarser voxels for it."""
    file: str | None = None
    """A model file, or an STL, OBJ, PLY or 3MF mesh, relative to the recipe. In Python, a model."""
    parts: dict[str, str] | None = Field(None, min_length=1, max_length=15)
    """An assembly: by material, its mesh, as in `{ shell = "a.stl", core = "b.stl" }`."""
    sha256: str | None = Field(None, pattern="^[0-9a-f]{64}$")
    # On the wire, the hash stands for the file, and has no suffix to tell a mesh by.
    stl: bool | None = None
    # All other meshes go in a ZIP archive, where each is named after its material.
    archive: bool | None = None
    # The content that has this hash. It is stored and sent apart from the recipe.
    data: StrictBytes | None = Field(None, exclude=True, repr=False)
    unit_mm: float | None = Field(None, ge=1e-6, le=1e4)
    """A mesh's unit, by default 1, or a 3MF file's own; 25.4 is for inches."""
    voxel_mm: float | None = Field(None, ge=1e-5, le=100)
    """By which defects are placed in a mesh. Its box gets 2^25 voxels; a contaminant's, 2^19."""
    split: Annotated[Split, any_case] | None = None
    """A product that only this split sees. A split with none of its own takes training's."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"builtin" if value.lower() in BUILTIN_MODELS else "file": value}
        value = {"file": value} if isinstance(value, ModelInMemory) else value
        if isinstance(value, dict) and isinstance(value.get("file"), ModelInMemory):
            data = value["file"].to_bytes()
            return value | {"file": None, "sha256": hashlib.sha256(data).hexdigest(), "data": data}
        return value

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if [self.builtin, self.file, self.sha256, self.parts].count(None) != 3:
            raise ValueError("give either builtin or file, or parts")
        if not all(
            name and file.lower().endswith(MESH_SUFFIXES)
            for name, file in (self.parts or {}).items()
        ):
            raise ValueError("parts takes a material's name, and an STL, OBJ, PLY or 3MF file")
        if not self.builtin and (self.variant, self.binning) != (0, 1):
            raise ValueError("variant and binning apply to built-in models only")
        if not self.is_mesh and (self.unit_mm or self.voxel_mm):
            raise ValueError("unit_mm and voxel_mm apply to meshes only")
        return self

    @property
    def is_mesh(self) -> bool:
        return (
            self.is_archive
            or (self.file or "").lower().endswith(".stl")
            or bool(self.sha256 and self.stl)
        )

    @property
    def is_archive(self) -> bool:
        by_name = (self.file or "").lower().endswith((*MESH_SUFFIXES[1:], ".zip"))
        return by_name or bool(self.parts or (self.sha256 and self.archive))

    def holding(self, data: bytes) -> Self:
        """With its content and that content's hash, in place of paths."""
        kind = {"archive": True} if self.is_archive else {"stl": self.is_mesh or None}
        named = {"file": None, "parts": None, "sha256": hashlib.sha256(data).hexdigest()}
        return self.model_copy(update={**named, **kind, "data": data})

    def in_folder(self, folder: str) -> Self:
        """A hashed source as a file that is named after its hash."""
        suffix = "zip" if self.is_archive else "stl" if self.is_mesh else "npz"
        unnamed = dict.fromkeys(("sha256", "stl", "archive", "data"))
        return self.model_copy(update=unnamed | {"file": f"{folder}/{self.sha256!s:.16}.{suffix}"})
