"""A recipe as the numbers that compiled code draws from. Each pair is a span, low and high."""

import numpy as np

from xrayfeed.generator.radiographs.kernels.records import SCENE, TILES
from xrayfeed.generator.radiographs.scenes.kinds import attenuation
from xrayfeed.generator.radiographs.scenes.library import Library
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.defects import MAX_CLASSES, Affine
from xrayfeed.protocol.recipes.schema.line import Belt, Realism
from xrayfeed.protocol.recipes.schema.radiographs import (
    MAX_MODELS,
    MAX_RAYS_PER_SIDE,
    RadiographRecipe,
)
from xrayfeed.protocol.recipes.schema.values import AXES, Spans
from xrayfeed.protocol.splits import SPLITS

_AFFINE = np.dtype(
    [("scale", "f8", (3, 2)), ("shear", "f8", (3, 2)), ("rotation_deg", "f8", (3, 2))], align=True
)
_SCANNER_SPANS = (
    "source_object_mm",
    "source_detector_mm",
    "angle_deg",
    "tilt_deg",
    "roll_deg",
    "row_offset_mm",
    "column_offset_mm",
)
_RAY_SPACING_PER_OBJECT = 0.7
_FEWEST_RAYS = 192
# In one band of rows, if all sheets covered it.
_MOST_SAMPLES = 2**26
ANYWHERE, NEAR_SCANNED, SCANNED = range(3)
# 0 stands for no package.
TRAY, BOX, CAN = range(1, 4)

PLAN = np.dtype(
    [
        *((name, "f8", 2) for name in _SCANNER_SPANS),
        *((name, "f8", 2) for name in Realism.model_fields),
        ("rows", "i8"),
        ("columns", "i8"),
        ("pixel_mm", "f8"),
        ("volumes", "i8"),
        # For each split.
        ("model_counts", "i8", len(SPLITS)),
        ("models", "i8", (len(SPLITS), MAX_MODELS)),
        ("mu_scale", "f8", 2),
        ("body", _AFFINE),
        ("translation_mm", "f8", (3, 2)),
        ("elastic_mm", "f8", 2),
        ("elastic_wavelength_mm", "f8", 2),
        ("object", _AFFINE),
        ("placement", "i8"),
        ("shift_mm", "f8", 2),
        ("gap_mm", "f8"),
        ("margin_mm", "f8"),
        ("count_classes", "i8"),
        ("counts", "i8", (MAX_CLASSES, 2)),
        ("fraction_classes", "i8"),
        ("fractions", "f8", (MAX_CLASSES, 2)),
        ("cells", "i8", MAX_CLASSES),
        ("log_uniform", "i8", MAX_CLASSES),
        ("contaminant_classes", "i8"),
        ("contaminant_counts", "i8", (MAX_CLASSES, 2)),
        # Among the recipe's `kind_names`.
        ("region_kind", "i8"),
        ("has_belt", "?"),
        ("line_mm", "f8", 2),
        ("products", "i8", 2),
        ("is_settled", "?"),
        ("spread", "f8"),
        ("product_gap_mm", "f8"),
        ("package", "i8"),
        ("package_mu_per_mm", "f8", 2),
        ("wall_mm", "f8", 2),
        ("clearance_mm", "f8", 2),
    ],
    align=True,
)


def make_plans(recipe: RadiographRecipe) -> Array:
    """One for volumes, and one for slices."""
    plans = np.repeat(_plan(recipe), 2)
    flat = plans[1]
    # A slice stays in its plane, which is the detector's row.
    for affine in (flat["body"], flat["object"]):
        affine["scale"][2], affine["shear"][1:], affine["rotation_deg"][:2] = 1, 0, 0
    flat["translation_mm"][2] = flat["tilt_deg"] = flat["roll_deg"] = flat["row_offset_mm"] = 0
    return plans


def _plan(recipe: RadiographRecipe) -> Array:
    plans = np.zeros(1, PLAN)
    plan, scanner, deformation = plans[0], recipe.scanner, recipe.deformation
    for name in _SCANNER_SPANS:
        plan[name] = getattr(scanner, name)
    for name, span in recipe.realism or Realism():
        plan[name] = span
    plan["volumes"] = deformation.volumes or 0
    for number, models in enumerate(map(recipe.object.models_of, SPLITS)):
        plan["model_counts"][number], plan["models"][number, : len(models)] = len(models), models
    plan["rows"], plan["columns"], plan["pixel_mm"] = *recipe.image_size, scanner.pixel_mm
    plan["mu_scale"] = recipe.object.mu_scale
    plan["body"] = _affine(deformation)
    plan["translation_mm"] = _per_axis(deformation.translation_mm)
    plan["elastic_mm"] = deformation.elastic_mm
    plan["elastic_wavelength_mm"] = deformation.elastic_wavelength_mm
    plan["count_classes"] = plan["fraction_classes"] = plan["contaminant_classes"] = 1
    if objects := recipe.foreign_objects:
        plan["object"] = _affine(objects)
        moved = NEAR_SCANNED if objects.shift_mm else ANYWHERE
        plan["placement"] = moved if objects.placement == "moved" else SCANNED
        plan["shift_mm"] = objects.shift_mm or 0
        plan["gap_mm"], plan["margin_mm"] = objects.gap_mm, objects.margin_mm
        plan["count_classes"] = len(objects.counts)
        plan["counts"][: len(objects.counts)] = objects.counts
    if removal := recipe.region_removal:
        plan["fraction_classes"] = len(removal.classes)
        for number, each in enumerate(removal.classes):
            plan["fractions"][number] = each.fraction
            plan["cells"][number] = each.cells
            plan["log_uniform"][number] = each.log_uniform
        plan["region_kind"] = recipe.kind_names.index(removal.material)
    if contaminants := recipe.contaminants:
        plan["contaminant_classes"] = len(contaminants.counts)
        plan["contaminant_counts"][: len(contaminants.counts)] = contaminants.counts
    if recipe.belt:
        _add_belt(plan, recipe, recipe.belt)
    return plans


def _add_belt(plan: np.void, recipe: RadiographRecipe, belt: Belt) -> None:
    plan["has_belt"], plan["line_mm"], plan["products"] = True, belt.line_mm, belt.products
    plan["is_settled"], plan["spread"] = belt.pose == "settled", belt.spread
    plan["product_gap_mm"] = belt.gap_mm
    if packaging := belt.packaging:
        plan["package"] = {"tray": TRAY, "box": BOX, "can": CAN}[packaging.shape]
        plan["wall_mm"], plan["clearance_mm"] = packaging.wall_mm, packaging.clearance_mm
        plan["package_mu_per_mm"] = attenuation(recipe, packaging) or (0, 0)


def blank_scene(recipe: RadiographRecipe, plan: np.void, library: Library) -> Array:
    """A scene holding what is the same for every tuple."""
    scene = np.zeros(1, SCENE)
    scene["rays_per_side"] = recipe.scanner.rays_per_side or _rays_per_side(recipe, library)
    scene["size"], scene["sheets_per_label"] = recipe.image_size, bool(recipe.spectra)
    scene["band_rows"] = _band_rows(recipe, plan, library, int(scene["rays_per_side"][0]))
    scene["tile_shift"] = ((max(recipe.image_size) - 1) // TILES).bit_length()
    scene["additions"], scene["layers"] = len(recipe.additions), 1 + bool(recipe.detector.back)
    scene["measures_visibility"] = recipe.measures_visibility
    scene["min_visibility"] = recipe.min_visibility
    objects = plan["counts"][: plan["count_classes"]]
    contaminants = plan["contaminant_counts"][: plan["contaminant_classes"]]
    fractions = plan["fractions"][: plan["fraction_classes"]]
    between = objects[:-1, 1] + 0.5, contaminants[:-1, 1] + 0.5
    scene["class_edges"] = 1e30
    for number, edges in enumerate((*between, (fractions[:-1, 1] + fractions[1:, 0]) / 2)):
        scene["class_edges"][0, number, : len(edges)] = edges
        scene["classes"][0, number] = len(edges) + 1
    return scene


def _band_rows(recipe: RadiographRecipe, plan: np.void, library: Library, side: int) -> int:
    sheets = library.bodies["materials"].max() + plan["counts"].max()
    sheets += recipe.most_products * (1 + 2 * plan["cells"].max()) * bool(recipe.region_removal)
    rows, columns = recipe.image_size
    return int(np.clip(_MOST_SAMPLES // (int(sheets) * columns * side**2), 1, rows))


def _rays_per_side(recipe: RadiographRecipe, library: Library) -> int:
    """Enough that neither a thin label nor the smallest foreign object can fall between rays."""
    scanner, scale = recipe.scanner, _per_axis(recipe.deformation.scale)
    pixel_mm = scanner.pixel_mm * scanner.source_object_mm[1] / scanner.source_detector_mm[0]
    pixel_mm = max(pixel_mm, recipe.belt.line_mm[1]) if recipe.belt else pixel_mm
    in_model_mm, bodies = pixel_mm / scale.mean(axis=1).min(), library.bodies
    # Two smooth an outline, which is most of a small image.
    wanted = max(
        2, _FEWEST_RAYS / max(recipe.image_size), in_model_mm / bodies["thinnest_mm"].min()
    )
    side = min(np.ceil(wanted), round(in_model_mm / bodies["voxel_mm"].min()))
    if objects := recipe.foreign_objects:
        least_scale = scale.min() * _per_axis(objects.scale).min()
        scanned = library.shapes[: library.bodies["shapes"].sum()]
        least_mm = least_scale * np.cbrt(scanned["volume_mm3"].min())
        side = max(side, np.ceil(pixel_mm / (_RAY_SPACING_PER_OBJECT * least_mm)))
    return int(np.clip(side, 1, MAX_RAYS_PER_SIDE))


def _per_axis(spans: Spans) -> Array:
    return np.array([spans[axis] for axis in AXES])


def _affine(affine: Affine) -> tuple[Array, Array, Array]:
    return _per_axis(affine.scale), _per_axis(affine.shear), _per_axis(affine.rotation_deg)
