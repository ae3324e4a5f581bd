"""What a factory line adds to a laboratory's scanner: a belt, packaging, and flaws."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from xrayfeed.protocol.recipes.schema.defects import Matter
from xrayfeed.protocol.recipes.schema.values import Section, Span, any_case, span

MAX_PRODUCTS = 8


class Packaging(Matter):
    shape: Annotated[Literal["tray", "box", "can"], any_case] = "tray"
    """A tray is open above, and a can is round."""
    wall_mm: Annotated[Span, span(1e-3, 100)] = (0.5, 0.5)
    """Its thickness."""
    clearance_mm: Annotated[Span, span(0, 1e3)] = (2, 2)
    """Between the wall and the product."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.material or self.mu_per_mm):
            raise ValueError('say what it is made of, as in material = "PET"')
        return self


class Belt(Section):
    """It makes the scanner a line scanner."""

    speed_mm_s: Annotated[Span, span(1e-3, 1e5)]
    """Along the image's columns."""
    line_rate_hz: float = Field(ge=1e-3, le=1e7)
    """A row is the speed over this long."""
    products: Annotated[tuple[int, int], span(1, MAX_PRODUCTS, whole=True)] = (1, 1)
    """Each is deformed on its own, from the tuple's one model."""
    pose: Annotated[Literal["settled", "fixed"], any_case] = "settled"
    """On a face on which it stays, seldom a narrow one; or with the model's y pointing down."""
    spread: float = Field(1, ge=0, le=1)
    """The share of the free room over which products lie."""
    gap_mm: float = Field(2, ge=0, le=1e4)
    """The least distance between products."""
    packaging: Packaging | None = None
    """Around each product."""

    @model_validator(mode="after")
    def _lines_are_usable(self) -> Self:
        if not 1e-5 <= self.line_mm[0] <= self.line_mm[1] <= 100:
            raise ValueError("speed_mm_s / line_rate_hz must be from 1e-05 to 100 mm a line")
        return self

    @property
    def line_mm(self) -> Span:
        """How far the belt moves in one line."""
        return self.speed_mm_s[0] / self.line_rate_hz, self.speed_mm_s[1] / self.line_rate_hz


class Realism(Section):
    """A scanner's flaws. They change nothing else of a tuple's scene."""

    focal_spot_mm: Annotated[Span, span(0, 100)] = (0, 0)
    """Its full width at half maximum. It blurs by the product's magnification, less 1."""
    detector_blur_mm: Annotated[Span, span(0, 100)] = (0, 0)
    """The sigma of a Gaussian, before the noise."""
    motion_blur_mm: Annotated[Span, span(0, 1e3)] = (0, 0)
    """How far the product moves down the image in an exposure, on top of a belt's line."""
    scatter_fraction: Annotated[Span, span(0, 0.9)] = (0, 0)
    """The share of the open beam's signal that is scatter."""
    scatter_width_mm: Annotated[Span, span(1e-5, 1e5)] = (40, 40)
    """The sigma of its spread on the detector; over a belt, only across it."""
    gain_error: Annotated[Span, span(0, 0.15)] = (0, 0)
    """The sigma of each pixel's gain that the flat field has not corrected."""
    dead_pixel_share: Annotated[Span, span(0, 0.5)] = (0, 0)
    """They read nothing. Over a belt, these and gain errors are stripes."""
    dose_drift: Annotated[Span, span(-0.9, 1)] = (0, 0)
    """The relative change of the tube's current since the flat field."""
    voltage_drift: Annotated[Span, span(-0.2, 0.2)] = (0, 0)
    """The same for its `kvp`, which changes spectrum and output."""
