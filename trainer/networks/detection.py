"""Networks that find defects in radiographs: as a class, a mask or a share of the volume."""

import difflib
import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe
from xrayfeed.protocol.recipes.schema.training import OWN_NETWORK
from xrayfeed.protocol.recipes.schema.values import choices, shown
from xrayfeed.trainer.data.sources import Tensors
from xrayfeed.trainer.networks import compact, scores
from xrayfeed.trainer.networks.base import Network
from xrayfeed.trainer.networks.own_parts import NO_OWN_PARTS, OwnParts

# Encoders halve an image five times.
_SEGMENTER_STRIDE = 32
_PIXELS_AT_ONCE = 2**21
# Real images that attenuate this many times more than training's, or less, are unlike them.
_PLAUSIBLE_RATIO = 2.5


class Finding(NamedTuple):
    """What a network makes of one image: a row of a table, a few words, and perhaps a mask."""

    values: dict[str, Any]
    caption: str
    mask: Array | None = None


class DefectFinder(Network):
    recipe: RadiographRecipe
    mean: torch.Tensor
    spread: torch.Tensor

    def __init__(
        self, recipe: RadiographRecipe, pretrained: bool = False, own: OwnParts = NO_OWN_PARTS
    ) -> None:
        super().__init__()
        self.recipe, self.own = recipe, own
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("spread", torch.ones(()))
        if not recipe.most_defects:
            raise InputError(
                "the recipe has no defect to learn; "
                "add [contaminants], [foreign_objects] or [region_removal]"
            )
        if pretrained and (name := recipe.training.network) in (compact.NAME, OWN_NETWORK):
            raise InputError(f"training.pretrained: there are no weights for {name}")
        if recipe.training.task == "classify" and len(recipe.class_names) < 2:
            raise InputError(
                "the recipe has one class; add one, or set training.task to segment or regress"
            )
        if own.network is None:
            self.body = self._body(pretrained)
            self.to(memory_format=torch.channels_last)
        else:
            self.body = own.module_for(recipe)

    @abstractmethod
    def _body(self, pretrained: bool) -> nn.Module: ...

    @abstractmethod
    def _finding(self, output: torch.Tensor) -> Finding: ...

    @abstractmethod
    def _answers(self, output: torch.Tensor) -> Tensors: ...

    def suspicion(self, output: torch.Tensor, section: str) -> torch.Tensor:
        """For each image, or for each pixel: what a threshold is set on."""
        return output

    def answers(self, output: torch.Tensor) -> Tensors:
        return self._answers(output) | self._verdicts(output)

    def _verdicts(self, output: torch.Tensor) -> Tensors:
        if not self.threshold:
            return {}
        suspicion = self.suspicion(output, self.threshold.section)
        score = suspicion.amax(dim=(1, 2, 3)) if suspicion.ndim > 1 else suspicion
        return {"score": score, "reject": score > self.threshold.value}

    def standardise_like(self, batches: list[Tensors]) -> None:
        images = [batch["image"] for batch in batches]
        pixels = sum(batch.numel() for batch in images)
        mean = sum(float(batch.sum()) for batch in images) / pixels
        variance = sum(float((batch - mean).square().sum()) for batch in images) / pixels
        self.mean.fill_(mean)
        self.spread.fill_(variance**0.5 or 1)

    def strengths(self, images: Array) -> Array:
        """Each image's root mean square, against that of training's."""
        trained = float(torch.hypot(self.mean, self.spread))
        return np.array([np.sqrt(np.square(image).mean()) / trained for image in images])

    def are_unlike(self, images: Array) -> Array:
        """A wrong flat field or product would give answers that look like any others."""
        strengths = self.strengths(images)
        return np.asarray((strengths < 1 / _PLAUSIBLE_RATIO) | (strengths > _PLAUSIBLE_RATIO))

    def _forward(self, image: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = self.body((image - self.mean) / self.spread).float()
        return output

    @torch.inference_mode()
    def findings(self, images: Array) -> Iterator[Finding]:
        """For (image, channel, row, column) of -ln(I/I0)."""
        size = max(_PIXELS_AT_ONCE // images[0].size, 1)
        for first in range(0, len(images), size):
            batch = torch.from_numpy(images[first : first + size].copy())
            output = self(batch.to(self.mean.device)).cpu()
            verdicts = self._verdicts(output)
            for row, finding in enumerate(map(self._finding, output)):
                if verdicts:
                    word = "reject" if verdicts["reject"][row] else "pass"
                    values = {"verdict": word, "score": float(verdicts["score"][row])}
                    finding = Finding(
                        values | finding.values, f"{word}; {finding.caption}", finding.mask
                    )
                yield finding


class Classifier(DefectFinder):
    """Gives a logit for each class."""

    def _body(self, pretrained: bool) -> nn.Module:
        return _answerer(self.recipe, len(self.recipe.class_names), pretrained)

    def _output_shape(self, rows: int, columns: int) -> tuple[int, ...]:
        return (len(self.recipe.class_names),)

    def _loss(self, output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(output, target)

    def decide(self, output: torch.Tensor) -> torch.Tensor:
        return output.argmax(dim=1)

    def _answers(self, output: torch.Tensor) -> Tensors:
        return {"probabilities": output.softmax(dim=1), "logits": output}

    def suspicion(self, output: torch.Tensor, section: str) -> torch.Tensor:
        """The log-odds of the classes that hold the section's defects."""
        is_dirty = self._is_dirty(section).tolist()
        dirty, clean = ([n for n, each in enumerate(is_dirty) if each == kind] for kind in (1, 0))
        return output[:, dirty].logsumexp(1) - output[:, clean].logsumexp(1)

    def _is_dirty(self, section: str) -> Array:
        """If the classes do not tell the section's defects apart, all but the first are dirty."""
        sections = {
            name: getattr(self.recipe, name) for name in ("foreign_objects", "contaminants")
        }
        sizes = [len(each.counts) if each else 1 for each in sections.values()]
        numbers = np.arange(len(self.recipe.class_names))
        places = np.unravel_index(numbers, (*sizes, len(numbers) // math.prod(sizes)))
        own = places[list(sections).index(section)]
        return np.asarray((own if own.any() else numbers) > 0)

    def new_score(self, recipe: Recipe) -> scores.Confusion:
        known = self.recipe.class_names
        if isinstance(recipe, RadiographRecipe) and recipe.class_names != known:
            raise InputError(
                f"the network knows the classes {known}, "
                f"but the recipe has {recipe.class_names}; keep the classes the same"
            )
        return scores.Confusion(self, known)

    def _finding(self, output: torch.Tensor) -> Finding:
        chances = output.softmax(0)
        if self.threshold:
            # The likeliest class among those that agree with the verdict.
            is_rejected = self._verdicts(output[None])["reject"]
            is_dirty = torch.from_numpy(self._is_dirty(self.threshold.section))
            output = output.masked_fill(is_dirty != is_rejected, -math.inf)
        chance = float(chances[label := int(output.argmax())])
        name = self.recipe.class_names[label]
        return Finding(
            {"label": label, "class_name": name, "probability": chance}, f"{name} ({chance:.0%})"
        )


class Segmenter(DefectFinder):
    """Gives a logit for each pixel."""

    def _body(self, pretrained: bool) -> nn.Module:
        if self.recipe.training.network == compact.NAME:
            return compact.CompactMap(self.recipe.channels, self.recipe.scanner.rows == 1)
        return _segmenter(self.recipe, pretrained)

    def _forward(self, image: torch.Tensor) -> torch.Tensor:
        rows, columns = image.shape[-2:]
        if not isinstance(self.body, compact.CompactMap):
            image = functional.pad(
                image, (0, -columns % _SEGMENTER_STRIDE, 0, -rows % _SEGMENTER_STRIDE)
            )
        return super()._forward(image)[..., :rows, :columns]

    def _loss(self, output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        from segmentation_models_pytorch.losses import DiceLoss

        # Defects are a few pixels in a thousand, which cross-entropy alone would learn to ignore.
        output, target = output.contiguous(), target.float().contiguous()
        dice: torch.Tensor = DiceLoss("binary", smooth=1)(output, target)
        return functional.binary_cross_entropy_with_logits(output, target) + dice

    def _output_shape(self, rows: int, columns: int) -> tuple[int, ...]:
        return 1, rows, columns

    def decide(self, output: torch.Tensor) -> torch.Tensor:
        return (output > 0).long()

    def _answers(self, output: torch.Tensor) -> Tensors:
        marked = {"mask": output > self.threshold.value} if self.threshold else {}
        return {"probabilities": output.sigmoid(), "logits": output, **marked}

    def new_score(self, recipe: Recipe) -> scores.Overlap:
        return scores.Overlap(self)

    def _finding(self, output: torch.Tensor) -> Finding:
        mask = (
            (output[0] > (self.threshold.value if self.threshold else 0)).numpy().astype(np.uint8)
        )
        defects, chance = scores.pieces(mask)[1], float(output.max().sigmoid())
        values = {"defects": defects, "defect_pixels": int(mask.sum()), "probability": chance}
        return Finding(values, f"defects: {defects}", mask)


class Regressor(DefectFinder):
    """Gives the defect fraction."""

    target_mean: torch.Tensor
    target_spread: torch.Tensor

    def __init__(
        self, recipe: RadiographRecipe, pretrained: bool = False, own: OwnParts = NO_OWN_PARTS
    ) -> None:
        super().__init__(recipe, pretrained, own)
        self.register_buffer("target_mean", torch.zeros(()))
        self.register_buffer("target_spread", torch.ones(()))

    def _body(self, pretrained: bool) -> nn.Module:
        return _answerer(self.recipe, 1, pretrained)

    def _output_shape(self, rows: int, columns: int) -> tuple[int, ...]:
        return ()

    def standardise_like(self, batches: list[Tensors]) -> None:
        super().standardise_like(batches)
        fractions = torch.cat([batch["defect_fraction"] for batch in batches])
        self.target_mean.fill_(fractions.mean())
        self.target_spread.fill_(float(fractions.std(correction=0) or fractions.mean()) or 1)

    def _forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.target_mean + self.target_spread * super()._forward(image)[:, 0]

    def _loss(self, output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return functional.smooth_l1_loss(
            output / self.target_spread, target / self.target_spread, beta=0.1
        )

    def decide(self, output: torch.Tensor) -> torch.Tensor:
        return output.clamp(0, 1)

    def _answers(self, output: torch.Tensor) -> Tensors:
        return {"defect_fraction": self.decide(output)}

    def new_score(self, recipe: Recipe) -> scores.Errors:
        return scores.Errors(self)

    def _finding(self, output: torch.Tensor) -> Finding:
        fraction = float(self.decide(output))
        return Finding({"defect_fraction": fraction}, f"defect fraction {fraction:.3g}")


BY_TASK: dict[str, type[Classifier | Segmenter | Regressor]] = {
    "classify": Classifier,
    "segment": Segmenter,
    "regress": Regressor,
}


def _answerer(recipe: RadiographRecipe, outputs: int, pretrained: bool) -> nn.Module:
    if (name := recipe.training.network) == compact.NAME:
        return compact.CompactAnswer(recipe.channels, outputs, recipe.scanner.rows == 1)
    import timm  # takes seconds

    _check_timm_name(name)
    return timm.create_model(
        name, pretrained=pretrained, in_chans=recipe.channels, num_classes=outputs
    )


def _segmenter(recipe: RadiographRecipe, pretrained: bool) -> nn.Module:
    import segmentation_models_pytorch as smp  # takes a second, which classifiers can do without

    training = recipe.training
    if training.decoder.lower() not in smp.MODEL_ARCHITECTURES_MAPPING:
        allowed = choices(training.decoder, smp.MODEL_ARCHITECTURES_MAPPING)
        raise InputError(f"training.decoder = {shown(training.decoder)}: unknown; {allowed}")
    _check_timm_name(training.network)
    network: nn.Module = smp.create_model(
        training.decoder,
        encoder_name=f"tu-{training.network}",
        encoder_weights="imagenet" if pretrained else None,
        in_channels=recipe.channels,
        classes=1,
    )
    return network


def _check_timm_name(name: str) -> None:
    import timm

    if not timm.is_model(name):
        close = difflib.get_close_matches(name, timm.list_models(), n=4) or ["resnet18"]
        raise InputError(
            f"training.network = {shown(name)}: should be {compact.NAME} or a timm model, "
            f"such as {', '.join(close)}"
        )
