"""The three sources of defects: a scan's own objects, its removed regions, and contaminants."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictInt, field_validator, model_validator

from xrayfeed.protocol.recipes.schema.physics import Name, Substance
from xrayfeed.protocol.recipes.schema.sources import ModelSource
from xrayfeed.protocol.recipes.schema.values import Section, Span, Spans, any_case, span, spans

MAX_OBJECTS = 64
MAX_CELLS = 64
MAX_CLASSES = 16
MAX_KINDS = 16
VOIDS = ("pore", "crack")

Shape = Literal["sphere", "wire", "shard", "flake", "bone", "pore", "crack"]


def _rising_counts(counts: tuple[tuple[int, int], ...]) -> tuple[tuple[int, int], ...]:
    if any(lower[1] >= upper[0] for lower, upper in pairwise(counts)):
        raise ValueError("each class needs more objects than the one before")
    return counts


Counts = Annotated[
    tuple[Annotated[tuple[int, int], span(0, MAX_OBJECTS, whole=True)], ...],
    Field(min_length=1, max_length=MAX_CLASSES),
    AfterValidator(_rising_counts),
]


class Affine(Section):
    scale: Annotated[Spans, spans(0.1, 10, neutral=1)] = {}
    """A factor on lengths."""
    shear: Annotated[Spans, spans(-1, 1, neutral=0)] = {}
    """Of x by y, y by z, and z by x."""
    rotation_deg: Annotated[Spans, spans(-360, 360, neutral=0)] = {}
    """About x, then y, then z."""


class Defect(Section):
    material: str
    """The model's material that is the defect."""
    host: str
    """The one that takes its place where it is removed."""

    @model_validator(mode="after")
    def _two_materials(self) -> Self:
        if self.material.lower() == self.host.lower():
            raise ValueError(f"material and host are both {self.host}; they must differ")
        return self


class ForeignObjects(Affine, Defect):
    """Each connected piece of one material is cut out of the model. Tuples get some back."""

    counts: Counts = ((0, 0), (1, 1))
    """A class for each: `[0, [1, 5]]` is none against one to five."""
    placement: Annotated[Literal["moved", "scanned"], any_case] = "moved"
    """Copy random pieces to new places inside the host; or keep some just as they are."""
    shift_mm: Annotated[Span, span(0, 1e4)] | None = None
    """From the piece's scanned place; by default, anywhere."""
    gap_mm: float = Field(0.5, ge=0, le=1e4)
    """The least distance between objects, before the body is deformed."""
    margin_mm: float = Field(0, ge=0, le=1e4)
    """The least distance from the host's surface, along each axis."""
    min_voxels: StrictInt = Field(27, ge=1)
    """Smaller pieces are taken for noise and become host. The 256 largest are used."""

    @model_validator(mode="after")
    def _scanned_stay_put(self) -> Self:
        changed = [key for key, neutral in Affine() if getattr(self, key) != neutral]
        changed += [key for key in ("shift_mm", "margin_mm") if getattr(self, key)]
        if self.placement == "scanned" and changed:
            raise ValueError(f'{changed[0]} needs placement = "moved"; "scanned" objects stay put')
        return self


class FractionClass(Section):
    fraction: Annotated[Span, span(0, 1)]
    """The kept defect's share of the body's volume, or 0. It cannot exceed the model's."""
    cells: StrictInt = Field(20, ge=1, le=MAX_CELLS)
    """More give smaller regions and finer steps."""
    log_uniform: bool = False
    """Aim at small fractions as often as at large ones."""

    @model_validator(mode="after")
    def _can_be_drawn(self) -> Self:
        low, high = self.fraction
        if low == high != 0:
            raise ValueError(f"fraction = {low:g} cannot be met exactly; give [low, high], or 0")
        if self.log_uniform and low == 0:
            raise ValueError("with log_uniform, fraction must start above 0")
        return self


class RegionRemoval(Defect):
    """One material is split into Voronoi cells around random points of it. Some are kept."""

    classes: tuple[FractionClass, ...] = Field(min_length=1, max_length=MAX_CLASSES)
    """By rising fraction."""

    @field_validator("classes")
    @classmethod
    def _rising(cls, classes: tuple[FractionClass, ...]) -> tuple[FractionClass, ...]:
        if any(lower.fraction[1] > upper.fraction[0] for lower, upper in pairwise(classes)):
            raise ValueError("each fraction must start at or above the end of the one before")
        return classes


class Matter(Section):
    """What something that no model describes is made of."""

    material: Substance | None = None
    """What it is made of. It needs `spectra` or `object.kev`."""
    mu_per_mm: Annotated[Span, span(0, 1000)] | None = None
    """In place of `material`, for a beam of one energy."""

    @property
    def substance(self) -> Substance | None:
        return self.material


class Contaminant(Matter):
    name: Name | None = None
    """In labels and results; by default material and shape. Like-named kinds count as one."""
    shape: Annotated[Shape, any_case] | None = None
    """A built-in one."""
    model: ModelSource | None = None
    """In place of `shape`: an STL mesh, or another scan's model, up to 640 voxels long."""
    piece: str | None = None
    """A material of that scan's model, whose pieces are used, with their own attenuation."""
    size_mm: Annotated[Span, span(1e-3, 1e3)] | None = None
    """The diameter of a sphere or a wire, and the length of all else; by default a model's own."""
    log_uniform: bool = False
    """Draw small sizes as often as large ones."""
    aspect: Annotated[Span, span(1, 1000)] | None = None
    """Length over thickness; by default the shape's."""
    host: str | None = None
    """The product's material that it lies in or on; by default the most common."""
    place: Annotated[Literal["inside", "surface"], any_case] = "inside"
    """Wholly inside the host, which it replaces; or on its surface."""
    weight: float = Field(1, gt=0, le=1e6)
    """How often this kind is drawn, against the others."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if bool(self.shape) == bool(self.model):
            raise ValueError("give either a built-in shape, or a model: an STL or a model file")
        if self.shape and not self.size_mm:
            raise ValueError("a built-in shape needs size_mm, such as [0.5, 3]")
        if self.aspect and self.shape in (None, "sphere"):
            raise ValueError("aspect does not apply to spheres and models, which keep their shape")
        is_scanned = self.model and not self.model.is_mesh
        if self.piece and not is_scanned:
            raise ValueError("piece names a material of a scanned model; give that as model")
        if not (self.substance or self.mu_per_mm or self.shape in VOIDS or is_scanned):
            raise ValueError('say what it is made of, as in material = "glass"')
        if self.is_void and self.place == "surface":
            raise ValueError(f'an empty {self.shape} shows only with place = "inside"')
        return self

    @property
    def substance(self) -> Substance | None:
        return self.material or (Substance(name="bone") if self.shape == "bone" else None)

    @property
    def is_void(self) -> bool:
        return self.shape in VOIDS and not (self.material or self.mu_per_mm)

    @property
    def title(self) -> str:
        words = self.material.name if self.material else None, self.shape or self.piece
        return self.name or " ".join(dict.fromkeys(filter(None, words))) or "object"


class Contaminants(Section):
    """Things of any material that are put into or onto a product."""

    counts: Counts = ((0, 0), (1, 1))
    """A class for each: `[0, [1, 5]]` is none against one to five."""
    kinds: tuple[Contaminant, ...] = Field(min_length=1, max_length=MAX_KINDS)
    """Each contaminant takes one at random."""
