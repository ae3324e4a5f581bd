"""A look at some tuples: a contact sheet with labels drawn in, and what the detector missed."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from xrayfeed.protocol.layout import Array, Batch
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe
from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe
from xrayfeed.protocol.splits import VALIDATION_START
from xrayfeed.protocol.support.files import atomic

LABELS = ("label", "mask", "defect_fraction", "fractions")
LIMITS = {
    "cut_off": "The detector's edge cuts off the object in {:.0%} of {} tuples; "
    "labels count only what is in view.",
    "starved_fraction": "{:.2%} of the readings of {} tuples got no photon, "
    "or are lost in the dark noise; raise the dose if your scanner does better.",
    "clipped_fraction": "{:.2%} of the readings of {} tuples are clipped at full scale.",
}
_TILE_PIXELS, _SMALL_TILE_PIXELS = 384, 256
_CAPTION_PIXELS = 22
_OUTLINE, _NAME, _GROUND = (255, 90, 40), (90, 220, 255), (40, 40, 40)
_EDGED: dict[str, Any] = {"stroke_width": 1, "stroke_fill": "black"}


def draw_sheet(path: Path, recipe: Recipe, batch: Batch) -> None:
    """A cell for each tuple, with a tile for each channel and each map of fractions."""
    planes = batch["image"] / _whites(batch["image"])
    names = recipe.channel_names
    if isinstance(recipe, TomogramRecipe) and "fractions" in batch:
        planes, names = np.hstack([planes, batch["fractions"]]), names + recipe.fraction_names
    if planes.shape[2] == 1:
        return _draw_profiles(path, recipe, batch)
    tile_pixels = _TILE_PIXELS if len(names) == 1 else _SMALL_TILE_PIXELS
    zoom = tile_pixels / max(planes.shape[2:])
    height, width = (max(round(side * zoom), 1) for side in planes.shape[2:])
    cell = len(names) * tile_pixels + 4, height + _CAPTION_PIXELS + 4
    across = math.ceil(math.sqrt(len(planes) / len(names)))
    sheet = Image.new("RGB", (across * cell[0], -(-len(planes) // across) * cell[1]), _GROUND)
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for number, own in enumerate(planes):
        x, y = number % across * cell[0] + 2, number // across * cell[1] + 2
        for place, (name, plane) in enumerate(zip(names, own, strict=True)):
            tile = _picture(plane, (width, height)).convert("RGB")
            # The other channels show small defects, which an outline would cover.
            if "mask" in batch and not place:
                _outline(tile, batch["mask"][number, 0])
            if isinstance(recipe, RadiographRecipe) and "boxes" in batch and not place:
                _name_defects(tile, recipe, batch, number)
            if len(names) > 1:
                ImageDraw.Draw(tile).text((3, 1), name, _OUTLINE, font)
            sheet.paste(tile, (x + place * tile_pixels + (tile_pixels - width) // 2, y))
        pen.text((x + 4, y + height + 3), _caption(recipe, batch, number), "white", font)
    with atomic(path) as draft:
        sheet.save(draft, "PNG")


def _draw_profiles(path: Path, recipe: Recipe, batch: Batch) -> None:
    from xrayfeed.reports.figures import draw_profiles

    captions = [_caption(recipe, batch, number) for number in range(len(batch["image"]))]
    masks = batch["mask"][:, 0, 0] if "mask" in batch else None
    draw_profiles(path, batch["image"][:, :, 0], masks, captions)


def overlay(image: Array, mask: Array | None, caption: str) -> Image.Image:
    """One image, enlarged if it is small, with its mask's outline and a caption."""
    zoom = max(_TILE_PIXELS // max(image.shape), 1)
    size = image.shape[1] * zoom, image.shape[0] * zoom
    tile = _picture(image / _whites(image[None, None])[0, 0], size)
    if mask is not None:
        _outline(tile := tile.convert("RGB"), mask)
    # One with no outline stays grey, and is saved faster.
    page = Image.new(tile.mode, (size[0], size[1] + _CAPTION_PIXELS), f"rgb{_GROUND}")
    page.paste(tile)
    ImageDraw.Draw(page).text((4, size[1] + 3), caption, "white", ImageFont.load_default(14))
    return page


def _outline(tile: Image.Image, mask: Array) -> None:
    filled = _picture(mask, tile.size).point(lambda value: 255 * (value > 0))
    around = np.array(filled.filter(ImageFilter.MaxFilter(3))) - np.array(filled)
    tile.paste(_OUTLINE, mask=Image.fromarray(around))


def _name_defects(tile: Image.Image, recipe: RadiographRecipe, batch: Batch, number: int) -> None:
    pen, font = ImageDraw.Draw(tile), ImageFont.load_default(11)
    zoom = np.tile(np.divide(tile.size, recipe.image_size[::-1]), 2)
    for kind, box in zip(batch["kinds"][number], batch["boxes"][number] * zoom, strict=True):
        if kind >= 0:
            name = recipe.kind_names[kind]
            left = min(box[2] + 3, tile.width - pen.textlength(name, font))
            pen.text((left, min(box[3], tile.height - 13)), name, _NAME, font, **_EDGED)


def limit_shares(batch: Batch) -> dict[str, float]:
    return {name: float(batch[name].mean()) for name in LIMITS if name in batch}


def limit_lines(batch: Batch) -> list[str]:
    tuples = len(batch.get("starved_fraction", ()))
    return [LIMITS[name].format(v, tuples) for name, v in limit_shares(batch).items() if v]


def _whites(images: Array) -> Array:
    whites = np.quantile(images, 0.9995, axis=(0, 2, 3), keepdims=True)
    return np.where(whites > 0, whites, np.float32(1))


def _picture(plane: Array, size: tuple[int, int]) -> Image.Image:
    grey = Image.fromarray((255 * plane.clip(0, 1)).astype(np.uint8))
    return grey.resize(size, Image.Resampling.BOX)


def _caption(recipe: Recipe, batch: Batch, number: int) -> str:
    index = int(batch["index"][number])
    held_out = VALIDATION_START <= index < VALIDATION_START + 10**6
    words = [f"validation {index - VALIDATION_START}" if held_out else f"#{index}"]
    if "pixel_mm" in batch:
        words.append(f"a field of {batch['pixel_mm'][number] * recipe.image_size[1]:.3g} mm")
    if isinstance(recipe, RadiographRecipe) and "label" in batch:
        label = int(batch["label"][number])
        words.append(f"class {label}: {recipe.class_names[label]}")
    if "defect_fraction" in batch:
        words.append(f"({100 * batch['defect_fraction'][number]:.2g} vol%)")
    return "   ".join(words)
