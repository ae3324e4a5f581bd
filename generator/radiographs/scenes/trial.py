"""Refuses a recipe that its models cannot satisfy, by how some trial scenes went."""

import numpy as np

from xrayfeed.generator.radiographs.kernels.records import MAX_REACH, Drawn
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe

# For each model.
TRIAL_SCENES = 128
_TOLERATED_MISSES = 0.05


def check_trial(recipe: RadiographRecipe, bodies: Array, drawn: Drawn, layouts: Array) -> None:
    detector_mm = drawn.scenes["source_detector_mm"]
    beyond_mm = layouts["farthest_mm"] - detector_mm
    for side, inside_mm in (("source", -layouts["nearest_mm"]), ("detector", beyond_mm)):
        if inside_mm[worst := inside_mm.argmax()] > 0:
            source_mm = layouts["rig"][worst, 0]
            size_mm = np.ptp(bodies["box_mm"][drawn.scenes["model"][worst]], axis=0).max()
            raise InputError(
                f"the {side} lies {inside_mm.max():.3g} mm inside the deformed object's box at "
                f"scanner.source_object_mm = {source_mm:.5g} and "
                f"scanner.source_detector_mm = {detector_mm[worst]:.5g}; move it further away, or "
                f"check the model's units, by which it is {size_mm:.4g} mm long"
            )
    if layouts["is_too_blurred"].any():
        row = recipe.belt and f". The belt moves {recipe.belt.line_mm[0]:.3g} mm in one line"
        raise InputError(
            f"realism: the blur would reach over {MAX_REACH} pixels; lower focal_spot_mm, "
            f"detector_blur_mm or motion_blur_mm, which are in mm{row or ''}"
        )
    for number, body in enumerate(bodies):
        _check_model(
            recipe, f"object.models[{number}]", body, layouts[drawn.scenes["model"] == number]
        )


def _check_model(recipe: RadiographRecipe, model: str, body: np.void, layouts: Array) -> None:
    most_misses = _TOLERATED_MISSES * len(layouts)
    if recipe.belt and np.sum(~layouts["products_fit"]) > most_misses:
        raise InputError(
            f"belt.products: {recipe.belt.products[1]} of {model} do not fit on the belt, apart "
            "and in view; lower products or gap_mm, or raise spread or scanner.rows"
        )
    if (objects := recipe.foreign_objects) and np.sum(~layouts["objects_fit"]) > most_misses:
        raise InputError(
            f"foreign_objects: {objects.counts[-1][1]} pieces of {objects.material} do not "
            f"fit into the {objects.host} of {model}, apart and in view; "
            "lower counts, scale, gap_mm, margin_mm or shift_mm, or widen the detector"
        )
    missed = layouts["by_fraction"][~layouts["fraction_met"]]
    if (removal := recipe.region_removal) and len(missed) > most_misses:
        classes, worst = removal.classes, np.bincount(missed).argmax()
        raise InputError(
            f"region_removal.classes[{worst}].fraction = {list(classes[worst].fraction)} "
            f"cannot be met with {classes[worst].cells} cells: {model} has "
            f"a fraction of {body['region_fraction']:.3g} {removal.material} "
            "in all, of which only what is in view counts; ask for less, widen the range, "
            "use more cells, or get more of the object onto the detector"
        )
    # Each kind may be a small share of all, so that a few misses are many of its own.
    missed = layouts["missed_kind"][layouts["missed_kind"] >= 0]
    if len(missed) > most_misses / max(len(recipe.kinds), 1) ** 0.5 / 2:
        kind = recipe.kinds[worst := np.bincount(missed).argmax()]
        where = "on the surface of" if kind.place == "surface" else "inside"
        raise InputError(
            f"contaminants.kinds[{worst}]: a {kind.title} often finds no place {where} the "
            f"{kind.host or 'main material'} of {model}, in view and apart from the others; "
            "lower its size_mm or aspect, or contaminants.counts, or name another host"
        )
