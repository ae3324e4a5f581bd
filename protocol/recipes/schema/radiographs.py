"""Recipes for radiographs of deformed object models."""

import math
from itertools import product
from typing import Annotated, Literal, Self

from pydantic import Field, StrictInt, model_validator

from xrayfeed.protocol.recipes.schema.common import BaseRecipe
from xrayfeed.protocol.recipes.schema.defects import (
    Affine,
    Contaminant,
    Contaminants,
    ForeignObjects,
    RegionRemoval,
)
from xrayfeed.protocol.recipes.schema.line import Belt, Packaging, Realism
from xrayfeed.protocol.recipes.schema.physics import Detector, Kev, Substance
from xrayfeed.protocol.recipes.schema.sources import ModelSource
from xrayfeed.protocol.recipes.schema.training import DetectionTraining
from xrayfeed.protocol.recipes.schema.values import (
    AXES,
    Section,
    Span,
    Spans,
    any_case,
    span,
    spans,
)
from xrayfeed.protocol.splits import Split

MAX_MODELS = 64
MAX_RAYS_PER_SIDE = 32
# Noise is drawn before the blur, and with more of it too few photons would be left.
MAX_BLUR_PIXELS = 2
# The warp folds the body over itself at a slope of 1.
_MAX_WARP_SLOPE = 0.8

Label = Literal[
    "label",
    "mask",
    "thickness_mm",
    "defect_fraction",
    "instances",
    "boxes",
    "visibility",
    "size_mm",
    "kinds",
    "clean",
    "pose",
]
# What `pose` holds of each product, and of each defect.
PRODUCT_POSE = (
    "angle_deg",
    "tilt_deg",
    "roll_deg",
    *(
        f"{key}_{axis}{unit}"
        for key, unit in (
            ("scale", ""),
            ("shear", ""),
            ("rotation", "_deg"),
            ("translation", "_mm"),
        )
        for axis in AXES
    ),
)
DEFECT_POSE = "column", "row", "source_mm"


class Product(Section):
    """What is imaged."""

    models: tuple[ModelSource, ...] = Field(min_length=1, max_length=MAX_MODELS)
    """Each tuple takes one at random."""
    mu_per_mm: dict[str, Annotated[Span, span(0, 1000)]] = {}
    """By material, in place of the model's own, as in `{ stone = [0.06, 0.08] }`."""
    materials: dict[str, Substance] = Field({}, max_length=256)
    """What each of the model's materials is made of. It needs `spectra` or `kev`."""
    kev: Kev | None = None
    """Without spectra: the one energy at which named materials attenuate."""
    mu_scale: Annotated[Span, span(0.01, 100)] = (1, 1)
    """A factor on attenuation, drawn for each material on its own."""
    texture: bool = True
    """Use the model's texture, if it has one."""
    hardening: bool = True
    """Use the model's beam-hardening curve, if it has one."""
    hardening_scale: Annotated[Span, span(0, 1.5)] = (1, 1)
    """How far that curve bends."""

    def models_of(self, split: Split) -> list[int]:
        """The numbers of the models that a split draws from."""
        own = [n for n, model in enumerate(self.models) if (model.split or "train") == split]
        return own if own or split == "train" else self.models_of("train")


class Deformation(Affine):
    """The body is warped, scaled, sheared, turned and moved, in that order."""

    translation_mm: Annotated[Spans, spans(-1e4, 1e4, neutral=0)] = {}
    """How far its centre is moved."""
    elastic_mm: Annotated[Span, span(0, 1e3)] = (0, 0)
    """The most that the warp moves a point. Past 0.127 of a wavelength, the body could fold."""
    elastic_wavelength_mm: Annotated[Span, span(1e-3, 1e5)] = (60, 120)
    """Drawn for each of the warp's three waves."""
    volumes: StrictInt | None = Field(None, ge=1, le=2**31)
    """As in the paper: training sees only this many objects, at new angles and noise."""

    @model_validator(mode="after")
    def _warp_is_one_to_one(self) -> Self:
        most_mm = _MAX_WARP_SLOPE * self.elastic_wavelength_mm[0] / math.tau
        if self.elastic_mm[1] > most_mm:
            raise ValueError(
                f"elastic_mm = {self.elastic_mm[1]:g} would fold the body; with "
                f"elastic_wavelength_mm from {self.elastic_wavelength_mm[0]:g} "
                f"it may be at most {most_mm:.3g}"
            )
        return self


class Scanner(Section):
    """A cone beam and a flat panel; or, over a belt, a fan and a line of pixels."""

    source_object_mm: Annotated[Span, span(0.01, 1e10)]
    """To the axis, or to the belt."""
    source_detector_mm: Annotated[Span, span(0.01, 1e10)]
    """Along the central ray."""
    rows: StrictInt = Field(ge=1, le=8192)
    """Over a belt, the lines in an image."""
    columns: StrictInt = Field(ge=1, le=8192)
    """Pixels in a row."""
    pixel_mm: float = Field(ge=1e-5, le=100)
    """At the detector."""
    angle_deg: Annotated[Span, span(-360, 360)] = (0, 360)
    """The view's turn about z; or a product's turn on the belt."""
    tilt_deg: Annotated[Span, span(-90, 90)] = (0, 0)
    """The beam's angle to the x-y plane."""
    roll_deg: Annotated[Span, span(-180, 180)] = (0, 0)
    """The detector's turn about the beam. At 90, z lies along the rows."""
    row_offset_mm: Annotated[Span, span(-1e4, 1e4)] = (0, 0)
    """How far the detector is moved down."""
    column_offset_mm: Annotated[Span, span(-1e4, 1e4)] = (0, 0)
    """How far it is moved to the right."""
    rays_per_side: StrictInt | None = Field(None, ge=1, le=MAX_RAYS_PER_SIDE)
    """A pixel averages the square of this many rays; by default, about one for each voxel."""

    @model_validator(mode="after")
    def _object_lies_between(self) -> Self:
        if self.source_object_mm[1] >= self.source_detector_mm[0]:
            raise ValueError(
                f"source_object_mm = {self.source_object_mm[1]:g} must be less than "
                f"source_detector_mm = {self.source_detector_mm[0]:g}"
            )
        return self


class Noise(Section):
    """For a beam of one energy. Without it or spectra, images are noiseless."""

    open_beam_count: Annotated[Span, span(1e-3, 1e9)]
    """A pixel's mean reading with no object."""
    photons_per_count: float = Field(1.17, ge=1e-4, le=1e4)
    """The paper's lambda."""
    sigma_count: float = Field(20, ge=0, le=1e9)
    """The standard deviation of the electronics' noise."""
    noisy_flat: bool = True
    """Divide by a flat field with noise of its own, as from a single exposure."""
    full_scale_count: float | None = Field(None, gt=0, le=1e12)
    """Readings are clipped here."""
    blur_pixels: float = Field(0, ge=0, le=MAX_BLUR_PIXELS)
    """The sigma of a Gaussian on signal and noise. The keys above hold for after it."""


class RadiographRecipe(BaseRecipe):
    labels: tuple[Annotated[Label, any_case], ...] = ("label",)
    """What a batch holds beside the image."""
    min_visibility: float = Field(0, ge=0, le=1e6)
    """Objects and contaminants that are fainter stay in the image, but count for no label."""
    object: Product
    deformation: Deformation = Deformation()
    foreign_objects: ForeignObjects | None = None
    region_removal: RegionRemoval | None = None
    contaminants: Contaminants | None = None
    scanner: Scanner
    belt: Belt | None = None
    realism: Realism | None = None
    noise: Noise | None = None
    training: DetectionTraining = DetectionTraining()

    @model_validator(mode="after")
    def _one_kind_of_beam(self) -> Self:
        if not self.spectra and self.detector != Detector(noise=self.detector.noise):
            raise ValueError("but for its key noise, [detector] needs a beam; add [[spectra]]")
        if not (self.spectra or self.object.kev) and self.object.materials:
            raise ValueError("object.materials needs a beam; add [[spectra]], or object.kev")
        if self.spectra and self.object.kev:
            raise ValueError("object.kev is for a beam of one energy; with [[spectra]], remove it")
        if self.spectra and self.noise:
            raise ValueError("with [[spectra]], [detector] sets the noise; remove [noise]")
        if self.spectra and self.object.mu_per_mm:
            raise ValueError(
                "with [[spectra]], object.materials sets attenuation; remove object.mu_per_mm"
            )
        return self

    @model_validator(mode="after")
    def _additions_suit_the_beam(self) -> Self:
        for key, each in self.additions.items():
            if isinstance(each, Contaminant) and each.is_void:
                continue
            substance = each.substance
            if self.spectra and (each.mu_per_mm or not substance):
                raise ValueError(f"{key}: with [[spectra]], give its material and no mu_per_mm")
            if substance and not (self.spectra or self.object.kev or each.mu_per_mm):
                raise ValueError(
                    f"{key}: {substance.name} attenuates by the energy. Give your beam's as "
                    "object.kev (about half of the tube's kVp), or its mu_per_mm, or [[spectra]]"
                )
        return self

    @model_validator(mode="after")
    def _drift_has_a_tube(self) -> Self:
        if self.realism and any(drift := self.realism.voltage_drift):
            if not (self.spectra and all(spectrum.kvp for spectrum in self.spectra)):
                raise ValueError("realism.voltage_drift needs [[spectra]] that each have a kvp")
            for spectrum in self.spectra:
                spectrum.drifted(drift)
        return self

    @model_validator(mode="after")
    def _belt_is_level(self) -> Self:
        for key in ("tilt_deg", "roll_deg", "row_offset_mm") if self.belt else ():
            if any(getattr(self.scanner, key)):
                raise ValueError(f"scanner.{key} does not apply to the fan over a [belt]")
        if not self.object.models_of("train"):
            raise ValueError("object.models has none left to train on; take the split off one")
        if any(kind.model and kind.model.split for kind in self.kinds):
            raise ValueError("split applies to object.models, not to a contaminant's model")
        if self.deformation.volumes and (self.belt or self.contaminants):
            raise ValueError("deformation.volumes does not go with [belt] or [contaminants]")
        return self

    @model_validator(mode="after")
    def _defects_are_distinct(self) -> Self:
        if self.foreign_objects and self.region_removal:
            defects = (self.foreign_objects, self.region_removal)
            materials = {defect.material.lower() for defect in defects}
            if len(materials) == 1 or materials & {defect.host.lower() for defect in defects}:
                raise ValueError(
                    "foreign_objects.material and region_removal.material must differ "
                    "from each other and from both hosts"
                )
        return self

    @property
    def class_names(self) -> list[str]:
        """What each value of `label` means. Each pairing of the sections' classes is one."""
        kinds = []
        if objects := self.foreign_objects:
            kinds.append([f"{_ends(*count)} {objects.material}" for count in objects.counts])
        if self.contaminants:
            counts = self.contaminants.counts
            kinds.append([f"{_ends(*n)} contaminant{'s' * (n != (1, 1))}" for n in counts])
        if removal := self.region_removal:
            percents = [[100 * end for end in each.fraction] for each in removal.classes]
            kinds.append([f"{_ends(*percent)} % {removal.material}" for percent in percents])
        return [", ".join(names) or "no defect" for names in product(*kinds)]

    @property
    def kinds(self) -> tuple[Contaminant, ...]:
        return self.contaminants.kinds if self.contaminants else ()

    @property
    def additions(self) -> dict[str, Contaminant | Packaging]:
        """By its key, each thing that brings a material of its own: kinds, then the packaging."""
        kinds = {f"contaminants.kinds[{number}]": kind for number, kind in enumerate(self.kinds)}
        packaging = self.belt and self.belt.packaging
        return {**kinds, **({"belt.packaging": packaging} if packaging else {})}

    @property
    def kind_names(self) -> list[str]:
        """What each value of `kinds` means."""
        scanned = [each.material for each in (self.foreign_objects, self.region_removal) if each]
        return list(dict.fromkeys([*scanned, *(kind.title for kind in self.kinds)]))

    @property
    def pose_names(self) -> list[str]:
        """What each value of `pose` is."""
        products = [f"product{n}." for n in range(self.most_products)] if self.belt else [""]
        return [
            "model",
            *self.kvp_names,
            "products",
            *(product + name for product in products for name in PRODUCT_POSE),
            "defects",
            *(f"defect{n}.{name}" for n in range(self.most_defects) for name in DEFECT_POSE),
        ]

    @property
    def has_noise(self) -> bool:
        return self.detector.noise and bool(self.spectra or self.noise)

    @property
    def most_products(self) -> int:
        return self.belt.products[1] if self.belt else 1

    @property
    def most_defects(self) -> int:
        counted = (each.counts[-1][1] for each in (self.foreign_objects, self.contaminants) if each)
        return sum(counted) + self.most_products * bool(self.region_removal)

    @property
    def measures_visibility(self) -> bool:
        return self.min_visibility > 0 or "visibility" in self.labels

    @property
    def blur_pixels(self) -> float:
        return self.noise.blur_pixels if self.noise else 0

    @property
    def image_size(self) -> tuple[int, int]:
        return self.scanner.rows, self.scanner.columns


def _ends(low: float, high: float) -> str:
    return f"{low:g}" if low == high else f"{low:g}-{high:g}"
