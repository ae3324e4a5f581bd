"""What both kinds of recipe hold."""

from typing import Literal, Self

from pydantic import Field, model_validator

from xrayfeed.protocol.recipes.schema.physics import MAX_CHANNELS, MAX_SPECTRA, Detector, Spectrum
from xrayfeed.protocol.recipes.schema.values import Section


class BaseRecipe(Section):
    """What is imaged, how it varies, which scanner sees it and which labels are wanted."""

    version: Literal[1] = 1
    """Of the recipe format."""
    description: str = ""
    """Free text."""
    labels: tuple[str, ...] = ()
    spectra: tuple[Spectrum, ...] = Field((), max_length=MAX_SPECTRA)
    """Each is one exposure, with a channel for each energy bin or layer."""
    detector: Detector = Detector()
    """It needs `spectra`, but for its key `noise`."""

    @model_validator(mode="after")
    def _few_channels(self) -> Self:
        if self.channels > MAX_CHANNELS:
            raise ValueError(
                f"spectra and detector.bins_kev make {self.channels} channels; "
                f"at most {MAX_CHANNELS} are allowed"
            )
        return self

    @property
    def channels(self) -> int:
        """Of an image: each bin or layer of the first spectrum, then of the second, and so on."""
        return len(self.spectra) * self.detector.channels or 1

    @property
    def channel_names(self) -> list[str]:
        bins = [name and f", {name}" for name in self.detector.channel_names]
        scans = [
            f"{sum(spectrum.kvp) / 2:g} kVp" if spectrum.kvp else f"spectrum {number}"
            for number, spectrum in enumerate(self.spectra)
        ]
        return [scan + energies for scan in scans for energies in bins] or ["image"]

    @property
    def kvp_names(self) -> list[str]:
        """In `pose`."""
        return [f"spectrum{number}.kvp" for number in range(len(self.spectra))]

    def with_labels(self, *labels: str) -> Self:
        """The same tuples, with these labels as well."""
        return self.model_copy(update={"labels": tuple(dict.fromkeys((*self.labels, *labels)))})

    def with_spectra(self, spectra: list[Spectrum]) -> Self:
        return self.model_copy(update={"spectra": tuple(spectra)})
