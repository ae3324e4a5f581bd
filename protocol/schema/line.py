"""What a factory line adds to a laboratory's scanner: a belt, packaging, and flaws."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from xrayfeed.protocol.schema.defects import Matter
from xrayfeed.protocol.schema.values import Section, Span, any_case, span

MAX_PRODUCTS = 8


class Packaging(Matter):
    shape: Annotated[Literal["tray", "box", "can"], any_case] = "tray"
    wall_mm: Annotated[Span, span(1e-3, 100)] = (0.5, 0.5)
    clearance_mm: Annotated[Span, span(0, 1e3)] = (2, 2)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.material or self.mu_per_mm):
            raise ValueError('say what it is made of, as in material = "PET"')
        return self


class Belt(Section):
    speed_mm_s: Annotated[Span, span(1e-3, 1e5)]
    line_rate_hz: float = Field(ge=1e-3, le=1e7)
    products: Annotated[tuple[int, int], span(1, MAX_PRODUCTS, whole=True)] = (1, 1)
    pose: Annotated[Literal["settled", "fixed"], any_case] = "settled"
    spread: float = Field(1, ge=0, le=1)
    gap_mm: float = Field(2, ge=0, le=1e4)
    packaging: Packaging | None = None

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
    focal_spot_mm: Annotated[Span, span(0, 100)] = (0, 0)
    detector_blur_mm: Annotated[Span, span(0, 100)] = (0, 0)
    motion_blur_mm: Annotated[Span, span(0, 1e3)] = (0, 0)
    scatter_fraction: Annotated[Span, span(0, 0.9)] = (0, 0)
    scatter_width_mm: Annotated[Span, span(1e-5, 1e5)] = (40, 40)
    gain_error: Annotated[Span, span(0, 0.15)] = (0, 0)
    dead_pixel_share: Annotated[Span, span(0, 0.5)] = (0, 0)
    dose_drift: Annotated[Span, span(-0.9, 1)] = (0, 0)
    voltage_drift: Annotated[Span, span(-0.2, 0.2)] = (0, 0)
