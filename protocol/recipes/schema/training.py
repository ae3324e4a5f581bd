"""A recipe's `[training]` section, for each kind of recipe."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, StrictInt

from xrayfeed.protocol.recipes.schema.values import Section, any_case

Precision = Annotated[Literal["bfloat16", "float16", "float32"], any_case]
# In place of a network's name, it says that the user gives the network.
OWN_NETWORK = "own"
Optimizer = Annotated[Literal["adamw", "muon", "sgd"], any_case]


class Training(Section):
    steps: StrictInt = Field(10_000, ge=1)
    """Training ends after this many batches."""
    minutes: float | None = Field(None, gt=0)
    """Or after this long, if that is sooner."""
    batch_size: StrictInt = Field(32, ge=2)
    """Tuples in a step of each rank."""
    fixed_tuples: StrictInt | None = Field(None, ge=2)
    """Train on just this many, again and again. They are kept in memory, up to 32 GiB."""
    optimizer: Optimizer = "adamw"
    """SGD has a momentum of 0.9, a constant rate and no weight decay."""
    learning_rate: float = Field(1e-3, gt=0, le=10)
    """The highest of the schedule."""
    weight_decay: float = Field(0.01, ge=0, le=1)
    """Decoupled from the gradient."""
    constant_rate: bool = False
    """In place of warm-up and cosine decay."""
    gradient_limit: float = Field(0, ge=0)
    """The norm at which gradients are clipped; 0 is none."""
    precision: Precision = "bfloat16"
    """On a GPU. A CPU trains in float32."""
    validation_tuples: StrictInt = Field(600, ge=1, le=100_000)
    """They are kept in memory, up to 8 GiB."""
    validate_every: StrictInt = Field(250, ge=1)
    """In steps."""
    patience: StrictInt = Field(12, ge=1)
    """Stop after this many validations without a lower loss."""
    flips: bool = True
    """Augment by mirroring."""
    quarter_turns: bool = False
    """Augment by turning."""
    shift_pixels: StrictInt = Field(0, ge=0)
    """Augment by shifting. Unlike `translation_mm`, it can hide a labelled defect."""


class DetectionTraining(Training):
    """Only `train` reads it."""

    task: Annotated[Literal["classify", "segment", "regress"], any_case] = "classify"
    """Learn `label`, `mask` or `defect_fraction`."""
    network: str = Field("resnet18", pattern=r"^[\w.-]+$")
    """A timm model, as classifier or encoder; or `compact`, for a CPU or images of one row."""
    decoder: str = "unet"
    """An architecture of segmentation-models-pytorch. `compact` has its own."""
    pretrained: bool = False
    """Start from timm's weights, which are downloaded from Hugging Face."""

    @property
    def target(self) -> str:
        return {"classify": "label", "segment": "mask", "regress": "defect_fraction"}[self.task]


class DecompositionTraining(Training):
    """Only `train` reads it."""

    task: Annotated[Literal["decompose"], any_case] = "decompose"
    """Learn `fractions`."""
    network: Annotated[Literal["residual_unet", "paper_unet", "own"], any_case] = "residual_unet"
    """A deep residual U-Net, the paper's, or `own` for one that you give to `train`."""
    width: StrictInt = Field(32, ge=4, le=256)
    """The first level's channels."""
    uncertainty: bool = True
    """Also learn a standard deviation for each fraction of each pixel."""
    steps: StrictInt = Field(30_000, ge=1)
    batch_size: StrictInt = Field(16, ge=2)
    optimizer: Optimizer = "muon"
    learning_rate: float = Field(3e-3, gt=0, le=10)
    weight_decay: float = Field(0.1, ge=0, le=1)
    gradient_limit: float = Field(1, ge=0)
    precision: Precision = "float16"
    """On a GPU. bfloat16 has too few digits for tomograms."""
    validation_tuples: StrictInt = Field(128, ge=1, le=100_000)
    validate_every: StrictInt = Field(1000, ge=1)
    patience: StrictInt = Field(30, ge=1)
    flips: bool = False
    shift_pixels: Literal[0] = 0
    """A phantom fills its field, and a shift would cut it off."""

    target: ClassVar[str] = "fractions"


# The paper's U-Net, optimiser and data set. Its 300 epochs are 150,000 batches of 16.
PAPER_BASELINE = {
    "network": "paper_unet",
    "uncertainty": False,
    "fixed_tuples": 8000,
    "steps": 150_000,
    "optimizer": "adamw",
    "learning_rate": 1e-4,
    "weight_decay": 1e-3,
    "constant_rate": True,
    "gradient_limit": 0,
}
