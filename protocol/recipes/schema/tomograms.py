"""Recipes for tomograms of drawn phantoms."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictInt, field_validator, model_validator

from xrayfeed.protocol.recipes.schema.common import BaseRecipe
from xrayfeed.protocol.recipes.schema.physics import MAX_SPECTRA, Share, Spectrum, Substance, whole
from xrayfeed.protocol.recipes.schema.training import DecompositionTraining
from xrayfeed.protocol.recipes.schema.values import Section, Span, any_case, span

MAX_PHANTOM_MATERIALS = 8
OUTLINES = ("polygon", "round", "hollow")
# Columns at each end of the detector that no shadow reaches, so that interpolation stays inside.
SPARE_COLUMNS = 2
_MAX_READINGS = 2**26

Outline = Annotated[Literal["polygon", "round", "hollow"], any_case]
Count = Annotated[tuple[int, int], span(0, 64, whole=True)]


class Phantom(Section):
    """Random points are triangulated, and each triangle gets a random mix."""

    materials: tuple[Substance, ...] = Field(min_length=1, max_length=MAX_PHANTOM_MATERIALS)
    """What is mixed."""
    air_channel: bool = False
    """`fractions` ends with a channel for what is left."""
    size_mm: Annotated[Span, span(1e-3, 1e4)] = (10, 50)
    """The side of the square that the phantom touches."""
    points: Annotated[tuple[int, int], span(3, 1000, whole=True)] = (20, 20)
    """How many are triangulated."""
    porosity: Annotated[Span, span(0, 1)] = (0, 0)
    """The share of each triangle that is air."""
    uniform_share: float = Field(0, ge=0, le=1)
    """The share of phantoms that have one mix throughout."""
    volume_fractions: tuple[Share, ...] | None = None
    """A fixed mix, with a value for each material, for test objects."""
    outlines: tuple[Outline, ...] = Field(("polygon",), min_length=1, max_length=100)
    """Each tuple takes one. A polygon is the points' hull."""
    bore_share: Annotated[Span, span(0.01, 0.98)] = (0.3, 0.8)
    """A hollow phantom's inner diameter over its outer one."""
    inclusions: Count = (0, 0)
    """Small discs of one pure material. One that finds no room is left out."""
    pores: Count = (0, 0)
    """The same, of air."""
    inclusion_mm: Annotated[Span, span(1e-4, 1e3)] = (0.3, 1.5)
    """Their diameter."""

    @field_validator("materials")
    @classmethod
    def _distinct(cls, materials: tuple[Substance, ...]) -> tuple[Substance, ...]:
        if len({material.name.lower() for material in materials}) < len(materials):
            raise ValueError("two materials have the same name")
        return materials

    @field_validator("volume_fractions")
    @classmethod
    def _add_up(cls, parts: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if parts is not None:
            whole(list(parts))
        return parts

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.volume_fractions and len(self.volume_fractions) != len(self.materials):
            raise ValueError(f"volume_fractions needs {len(self.materials)} values, one a material")
        if self.air_channel and "air" in (material.name.lower() for material in self.materials):
            raise ValueError("air is both a material and the air_channel; keep one")
        return self


class FanScanner(Section):
    """A fan beam and a flat line detector, over one full turn."""

    source_detector_mm: Annotated[Span, span(0.01, 1e5)] = (1000, 1000)
    """Along the central ray."""
    magnification: Annotated[Span, span(1.001, 1e4)] = (2, 15)
    """For each phantom, the span ends where it would leave the fan."""
    views: StrictInt = Field(1000, ge=1, le=16384)
    """A multiple of 4 is fastest. A tuple may have 2^26 readings."""
    columns: StrictInt = Field(1000, ge=8, le=16384)
    """Pixels in the line."""
    pixel_mm: float = Field(0.2, ge=1e-5, le=100)
    """At the detector."""
    scatter_fraction: Annotated[Span, span(0, 0.9)] = (0, 0)
    """The share of the open beam's signal that is scatter."""
    scatter_width_mm: Annotated[Span, span(1e-5, 1e5)] = (40, 40)
    """The sigma of its spread on the detector."""
    shift_pixels: Annotated[Span, span(0, 64)] = (0, 0)
    """How far the phantom moves for each spectrum after the first, which the labels go with."""

    @model_validator(mode="after")
    def _scatter_is_smooth(self) -> Self:
        least_mm, most_mm = 2 * self.pixel_mm, self.columns * self.pixel_mm
        low_mm, high_mm = self.scatter_width_mm
        if self.scatter_fraction[1] and not least_mm <= low_mm <= high_mm <= most_mm:
            raise ValueError(
                f"scatter_width_mm must lie between two pixels and the detector's width, "
                f"{least_mm:g} to {most_mm:g}"
            )
        return self

    def fan_sine(self, columns: Any, source_detector_mm: Any) -> Any:
        """The radius that the middle columns see in every view, over the source's distance."""
        half_mm = (columns / 2 - SPARE_COLUMNS) * self.pixel_mm
        return half_mm / (half_mm**2 + source_detector_mm**2) ** 0.5


class Reconstruction(Section):
    """Filtered back-projection, with no correction for beam hardening."""

    pixels: StrictInt = Field(256, ge=4, le=4096)
    """The side of the tomogram."""
    field_scale: Annotated[Span, span(1, 100)] = (1.1, 1.1)
    """Its side over the phantom's size."""
    field_mm: Annotated[Span, span(1e-3, 1e5)] | None = None
    """Its side, in place of `field_scale`."""
    smoothing_pixels: Annotated[Span, span(0, 8)] = (1, 1)
    """A box on the ramp filter. 1 averages a pixel as its label is; 0 is plain Ram-Lak."""


class TomogramRecipe(BaseRecipe):
    labels: tuple[Annotated[Literal["fractions", "clean", "pose"], any_case], ...] = ("fractions",)
    """What a batch holds beside the image."""
    phantom: Phantom
    spectra: tuple[Spectrum, ...] = Field(min_length=1, max_length=MAX_SPECTRA)
    scanner: FanScanner = FanScanner()
    reconstruction: Reconstruction = Reconstruction()
    training: DecompositionTraining = DecompositionTraining()

    @model_validator(mode="after")
    def _fits(self) -> Self:
        scanner, size_mm = self.scanner, self.phantom.size_mm[1]
        field_mm = self.reconstruction.field_mm
        if field_mm and field_mm[0] < size_mm:
            raise ValueError(
                f"reconstruction.field_mm = {field_mm[0]:g} would cut off a phantom of "
                f"phantom.size_mm = {size_mm:g}; widen it"
            )
        widest_mm = field_mm[1] if field_mm else size_mm * self.reconstruction.field_scale[1]
        radius_mm = size_mm / (math.sqrt(2) if "polygon" in self.phantom.outlines else 2)
        radius_mm += scanner.shift_pixels[1] * widest_mm / self.reconstruction.pixels
        source_mm = scanner.source_detector_mm[0] / scanner.magnification[0]
        seen_mm = source_mm * scanner.fan_sine(scanner.columns, scanner.source_detector_mm[0])
        if radius_mm > seen_mm:
            raise ValueError(
                f"a phantom of phantom.size_mm = {size_mm:g} sweeps {2 * radius_mm:.4g} mm, but at "
                f"scanner.magnification = {scanner.magnification[0]:g} the detector sees "
                f"{2 * seen_mm:.4g} mm; lower either, or widen the detector"
            )
        if radius_mm >= scanner.source_detector_mm[0] - source_mm:
            raise ValueError(
                f"a phantom of phantom.size_mm = {size_mm:g} would hit the detector, "
                f"{scanner.source_detector_mm[0] - source_mm:.4g} mm from the axis; "
                "raise scanner.magnification or scanner.source_detector_mm"
            )
        if scanner.views * scanner.columns * self.channels > _MAX_READINGS:
            raise ValueError(
                f"scanner.views, scanner.columns and the channels make over {_MAX_READINGS:,} "
                "readings a tuple; use fewer"
            )
        return self

    @property
    def image_size(self) -> tuple[int, int]:
        return self.reconstruction.pixels, self.reconstruction.pixels

    @property
    def fraction_names(self) -> list[str]:
        """What each channel of `fractions` holds."""
        return [each.name for each in self.phantom.materials] + ["air"] * self.phantom.air_channel

    @property
    def pose_names(self) -> list[str]:
        """What each value of `pose` is."""
        return ["size_mm", "magnification", *self.kvp_names]
