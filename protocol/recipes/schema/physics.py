"""Materials, spectra and the detector, which both kinds of recipe share."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictInt, field_validator, model_validator

from xrayfeed.protocol.recipes.schema.values import Section, Span, span

# xraylib's tables end at 800 keV, and below 1 keV nothing gets out of a tube.
LEAST_KEV, MOST_KEV = 1, 800
MAX_LINES = 2048
MAX_SPECTRA = 4
MAX_CHANNELS = 16
_LEAST_KVP, _MOST_KVP, _MOST_KVP_BUT_TUNGSTEN = 10, 500, 50

Name = Annotated[str, Field(min_length=1, max_length=100)]
Kev = Annotated[float, Field(ge=LEAST_KEV, le=MOST_KEV)]
Share = Annotated[float, Field(ge=0)]
_as_symbol = BeforeValidator(lambda word: word.strip().title() if isinstance(word, str) else word)


def whole(parts: list[float]) -> list[float]:
    """Shares that were given as fractions or as percentages, as fractions."""
    total = sum(parts)
    if not any(abs(total / unit - 1) < 0.011 for unit in (1, 100)):
        raise ValueError(f"should add up to 1 or to 100, not to {total:g}")
    return [part / total for part in parts]


class Substance(Section):
    """A material's name, or a table of these keys."""

    name: Name
    """An element, an alloy, a compound or a formula; with one of the next two, any name."""
    formula: Name | None = None
    """Counts of atoms, for what would be taken for an alloy's name, such as `Ni3Al`."""
    mass_fractions: dict[Name, Share] | None = Field(None, max_length=100)
    """By name, shares that add up to 1 or to 100."""
    density_g_cm3: float | None = Field(None, ge=1e-9, le=25)
    """Needed for formulas and mixtures; otherwise it replaces the known one."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @field_validator("mass_fractions")
    @classmethod
    def _add_up(cls, parts: dict[str, float] | None) -> dict[str, float] | None:
        if parts is not None:
            whole(list(parts.values()))
        return parts

    @model_validator(mode="after")
    def _one_composition(self) -> Self:
        if self.formula and self.mass_fractions:
            raise ValueError("give either formula or mass_fractions")
        return self


class Spectrum(Section):
    """It has one of `kvp`, `file` and `lines`."""

    kvp: Annotated[Span, span(_LEAST_KVP, _MOST_KVP)] | None = None
    """A tube's voltage, modelled by SpekPy."""
    anode: Annotated[Literal["W", "Mo", "Rh", "Ag", "Au", "Cr", "Cu"], _as_symbol] = "W"
    """All but tungsten end at 50 kVp."""
    anode_angle_deg: float = Field(12, ge=1, le=89)
    """The target's angle."""
    file: str | None = Field(None, min_length=1)
    """Your own spectrum, relative to the recipe. A job turns it into lines."""
    lines: tuple[tuple[Kev, Share], ...] | None = Field(None, max_length=MAX_LINES)
    """Pairs of keV and photons. `[[60, 1]]` is monochromatic."""
    filters_mm: dict[Name, Annotated[Span, span(0, 1e4)]] = Field({}, max_length=8)
    """By material, as in `{ Cu = 1 }`. Add the tube's window and the air if they matter."""
    photons: Annotated[Span, span(1e-3, 1e12)] = (1e7, 1e7)
    """For each pixel and view, at the detector's face, with no object and middling filters."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if [self.kvp, self.file, self.lines].count(None) != 2:
            raise ValueError(
                "give one of kvp, file and lines; in `changes`, the value None removes a key"
            )
        if self.lines is not None and not any(photons for _, photons in self.lines):
            raise ValueError("lines holds no photons")
        if not self.kvp and (self.anode, self.anode_angle_deg) != ("W", 12):
            raise ValueError("anode and anode_angle_deg apply only with kvp")
        if self.kvp and self.anode != "W" and self.kvp[1] > _MOST_KVP_BUT_TUNGSTEN:
            raise ValueError(
                f"SpekPy models {self.anode} anodes up to {_MOST_KVP_BUT_TUNGSTEN} kVp; "
                "use W, or give the spectrum as a file"
            )
        return self

    def drifted(self, drift: Span) -> Self:
        """With every voltage that a relative drift leads to."""
        if not self.kvp:
            return self
        low, high = self.kvp[0] * (1 + min(drift[0], 0)), self.kvp[1] * (1 + max(drift[1], 0))
        most = _MOST_KVP if self.anode == "W" else _MOST_KVP_BUT_TUNGSTEN
        if not _LEAST_KVP <= low <= high <= most:
            raise ValueError(f"realism.voltage_drift takes kvp out of {_LEAST_KVP} to {most}")
        return self.model_copy(update={"kvp": (low, high)})


class Layer(Section):
    scintillator: Substance = Substance(name="CsI")
    """Or a counting detector's sensor, such as `CdTe`."""
    thickness_mm: float = Field(0.4, ge=1e-4, le=1e3)
    """Of the scintillator."""


class BackLayer(Layer):
    filters_mm: dict[Name, Annotated[float, Field(ge=0, le=1e3)]] = Field({}, max_length=8)
    """By material, what lies between the two layers."""


class Detector(Layer):
    """It integrates energy, in one layer or two, or, given `bins_kev`, counts photons."""

    back: BackLayer | None = None
    """A second layer, which gets what the first lets through, and gives a second channel."""
    noise: bool = True
    """False gives the mean signal, not rounded, with the same labels. Also for `[noise]`."""
    bits: StrictInt = Field(16, ge=4, le=24)
    """Readings are whole numbers up to 2^bits - 1."""
    open_beam_share: float = Field(0.9, ge=1e-3, le=1e3)
    """The open beam's mean reading, as a share of full scale, whatever the dose."""
    dark_noise_count: float = Field(6.5, ge=0, le=1e6)
    """Its standard deviation."""
    bins_kev: tuple[Kev, ...] | None = Field(None, min_length=2, max_length=MAX_CHANNELS + 1)
    """Count photons between these edges, in place of the three keys above."""

    @model_validator(mode="after")
    def _bins_are_usable(self) -> Self:
        if self.bins_kev:
            if any(low >= high for low, high in pairwise(self.bins_kev)):
                raise ValueError("bins_kev are the edges of the bins, and must rise")
            for key in ("bits", "open_beam_share", "dark_noise_count", "back"):
                if getattr(self, key) != type(self).model_fields[key].default:
                    raise ValueError(f"{key} does not apply with bins_kev, which counts photons")
        return self

    @property
    def channel_names(self) -> list[str]:
        """Of what it makes of one spectrum."""
        if self.bins_kev:
            return [f"{low:g}-{high:g} keV" for low, high in pairwise(self.bins_kev)]
        return ["front layer", "back layer"] if self.back else [""]

    @property
    def channels(self) -> int:
        return len(self.channel_names)
