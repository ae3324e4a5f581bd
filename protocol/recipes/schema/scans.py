"""What a user says about a real scan, in options or in a TOML file. docs/scans.md has the keys."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictInt, model_validator

from xrayfeed.protocol.recipes.schema.values import Section, any_case

MAX_VIEWS = 100_000


class ScanSettings(Section):
    """A key that is None is taken from the scanner's file, or from the images."""

    version: Literal[1] = 1
    source_object_mm: float | None = Field(None, ge=0.01, le=1e7)
    source_detector_mm: float | None = Field(None, ge=0.01, le=1e7)
    pixel_mm: float | None = Field(None, ge=1e-5, le=100)
    parallel: bool | None = None
    axis: Annotated[Literal["vertical", "horizontal"], any_case] | None = None
    first_deg: float | None = Field(None, ge=-720, le=720)
    span_deg: float | None = Field(None, ge=-3600, le=3600)
    step_deg: float | None = Field(None, ge=-180, le=180)
    angles_deg: tuple[float, ...] | None = Field(None, min_length=2, max_length=MAX_VIEWS)
    # In the files' pixels, from the middle of the image towards higher columns and rows.
    axis_offset_pixels: float | None = None
    beam_row_pixels: float | None = None
    beam_column_pixels: float | None = None
    axis_tilt_deg: float | None = Field(None, ge=-10, le=10)
    values: Annotated[Literal["counts", "log"], any_case] | None = None
    open_beam_count: float | None = Field(None, gt=0)
    darks: str | None = None
    flats: str | None = None
    sinograms: bool | None = None
    binning: StrictInt | None = Field(None, ge=1, le=32)
    check: bool | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        near_mm, far_mm = self.source_object_mm, self.source_detector_mm
        if near_mm and far_mm and near_mm > far_mm:
            raise ValueError(
                f"source_object_mm = {near_mm:g} is more than source_detector_mm = {far_mm:g}; "
                "both are measured from the source"
            )
        if 0 in (self.span_deg, self.step_deg):
            raise ValueError("span_deg and step_deg cannot be 0")
        return self
