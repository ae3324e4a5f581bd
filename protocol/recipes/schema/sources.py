"""Where a product's or a contaminant's shape comes from."""

import hashlib
from typing import Annotated, Any, Literal, Protocol, Self, get_args, runtime_checkable

from pydantic import Field, StrictBytes, StrictInt, model_validator

from xrayfeed.protocol.recipes.schema.values import Section, any_case
from xrayfeed.protocol.splits import Split

Builtin = Literal["avocado", "clay", "fillet", "casting"]
BUILTIN_MODELS = get_args(Builtin)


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
    """A model file or an STL mesh, relative to the recipe. In Python, also a model itself."""
    sha256: str | None = Field(None, pattern="^[0-9a-f]{64}$")
    # On the wire, the hash stands for the file, and has no suffix to tell a mesh by.
    stl: bool | None = None
    # The content that has this hash. It is stored and sent apart from the recipe.
    data: StrictBytes | None = Field(None, exclude=True, repr=False)
    unit_mm: float | None = Field(None, ge=1e-6, le=1e4)
    """A mesh's unit, by default 1; 25.4 is for inches."""
    voxel_mm: float | None = Field(None, ge=1e-5, le=100)
    """A mesh's voxel; by default, its box gets 2^25 of them, or a contaminant's 2^19."""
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
        if [self.builtin, self.file, self.sha256].count(None) != 2:
            raise ValueError("give either builtin or file")
        if not self.builtin and (self.variant, self.binning) != (0, 1):
            raise ValueError("variant and binning apply to built-in models only")
        if not self.is_mesh and (self.unit_mm or self.voxel_mm):
            raise ValueError("unit_mm and voxel_mm apply to STL meshes only")
        return self

    @property
    def is_mesh(self) -> bool:
        return self.file.lower().endswith(".stl") if self.file else bool(self.sha256 and self.stl)

    def holding(self, data: bytes) -> Self:
        """With its file's content and that content's hash, in place of a path."""
        named = {"file": None, "sha256": hashlib.sha256(data).hexdigest()}
        return self.model_copy(update=named | {"stl": self.is_mesh or None, "data": data})

    def in_folder(self, folder: str) -> Self:
        """A hashed source as a file that is named after its hash."""
        file = f"{folder}/{self.sha256!s:.16}.{'stl' if self.is_mesh else 'npz'}"
        return self.model_copy(update={"file": file, "sha256": None, "stl": None, "data": None})
