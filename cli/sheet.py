"""A look at some tuples: a contact sheet with labels drawn in, and what the detector missed."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from xrayfeed.protocol.files import atomic
from xrayfeed.protocol.layout import VALIDATION_START, Array, Batch
from xrayfeed.protocol.recipe import Recipe

LIMITS = {
    "cut_off": "The detector's edge cuts off the object in {:.0%} of {} tuples; "
    "labels count only what is in view.",
    "starved_fraction": "{:.2%} of the pixels of {} tuples got no photon, "
    "or are lost in the dark noise; raise noise.open_beam_count if your scanner does better.",
    "clipped_fraction": "{:.2%} of the pixels of {} tuples are clipped at noise.full_scale_count.",
}
_TILE_PIXELS = 384
_CAPTION_PIXELS = 22
_OUTLINE = (255, 90, 40)


def draw_sheet(path: Path, recipe: Recipe, batch: Batch) -> None:
    images = batch["image"][:, 0]
    zoom = _TILE_PIXELS / max(images.shape[1:])
    height, width = (max(round(side * zoom), 1) for side in images.shape[1:])
    cell = _TILE_PIXELS + 4, height + _CAPTION_PIXELS + 4
    across = math.ceil(math.sqrt(len(images)))
    sheet = Image.new("RGB", (across * cell[0], -(-len(images) // across) * cell[1]), (40, 40, 40))
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    white = float(np.quantile(images, 0.9995)) or 1
    for number, image in enumerate(images):
        x, y = number % across * cell[0] + 2, number // across * cell[1] + 2
        tile = _picture(image / white, (width, height)).convert("RGB")
        if "mask" in batch:
            mask = _picture(batch["mask"][number, 0], (width, height)).point(
                lambda v: 255 * (v > 0)
            )
            around = np.array(mask.filter(ImageFilter.MaxFilter(3))) - np.array(mask)
            tile.paste(_OUTLINE, mask=Image.fromarray(around))
        sheet.paste(tile, (x + (_TILE_PIXELS - width) // 2, y))
        pen.text((x + 4, y + height + 3), _caption(recipe, batch, number), "white", font)
    with atomic(path) as draft:
        sheet.save(draft, "PNG")


def limit_shares(batch: Batch) -> dict[str, float]:
    return {name: float(batch[name].mean()) for name in LIMITS}


def limit_lines(batch: Batch) -> list[str]:
    tuples = len(batch["cut_off"])
    return [LIMITS[name].format(v, tuples) for name, v in limit_shares(batch).items() if v]


def _picture(plane: Array, size: tuple[int, int]) -> Image.Image:
    grey = Image.fromarray((255 * plane.clip(0, 1)).astype(np.uint8))
    return grey.resize(size, Image.Resampling.BOX)


def _caption(recipe: Recipe, batch: Batch, number: int) -> str:
    index = int(batch["index"][number])
    held_out = VALIDATION_START <= index < VALIDATION_START + 10**6
    words = [f"validation {index - VALIDATION_START}" if held_out else f"#{index}"]
    if "label" in batch:
        label = int(batch["label"][number])
        words.append(f"class {label}: {recipe.class_names[label]}")
    if "defect_fraction" in batch:
        words.append(f"({100 * batch['defect_fraction'][number]:.2g} %)")
    return "   ".join(words)
