"""A recipe's kinds of contaminant, with their shapes, and where in each body they can go."""

from collections.abc import Iterator

import numpy as np

from xrayfeed.generator.models.contaminants import FORMS, form_mask
from xrayfeed.generator.models.model import ObjectModel, bounding_box
from xrayfeed.generator.physics.materials import resolve
from xrayfeed.generator.radiographs.scenes.shapes import Shapes, pieces, spread_points
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.defects import Contaminant, Matter
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe
from xrayfeed.protocol.recipes.schema.values import Span

HOST_POINTS = 1024
_MIN_PIECE_VOXELS = 27
_PROBES_ALONG_A_MODEL = 8
# Along a longer piece, float32 would lose the margin of `rigid_chord`.
_MAX_MODEL_SIDE = 640

KIND = np.dtype(
    [
        ("first_shape", "i8"),
        ("shapes", "i8"),
        # The chance of this kind or an earlier one.
        ("chance", "f8"),
        ("name", "i8"),
        # 0 keeps each shape's own.
        ("size_mm", "f8", 2),
        ("log_uniform", "?"),
        ("aspect", "f8", 2),
        ("narrowness", "f8", 2),
        ("is_sphere", "?"),
        ("is_wire", "?"),
        ("on_surface", "?"),
        ("mu_per_mm", "f8", 2),
    ],
    align=True,
)

# One kind's host in one body. Its points are about `spacing_mm` apart.
HOST = np.dtype(
    [
        ("label", "u4"),
        ("is_exposed", "?"),
        ("spacing_mm", "f8"),
        ("points_mm", "f4", (HOST_POINTS, 3)),
    ],
    align=True,
)


def make_kinds(recipe: RadiographRecipe, models: Iterator[ObjectModel], shapes: Shapes) -> Array:
    """`models` yields those that kinds name, in their order."""
    kinds, forms = np.zeros(len(recipe.kinds), KIND), dict[str, int]()
    weights = np.array([given.weight for given in recipe.kinds])
    kinds["chance"] = np.cumsum(weights) / weights.sum()
    for number, (kind, given) in enumerate(zip(kinds, recipe.kinds, strict=True)):
        kind["name"], kind["size_mm"] = recipe.kind_names.index(given.title), given.size_mm or 0
        kind["log_uniform"], kind["on_surface"] = given.log_uniform, given.place == "surface"
        kind["is_sphere"], kind["is_wire"] = given.shape == "sphere", given.shape == "wire"
        kind["first_shape"], kind["aspect"], own_mu_per_mm = len(shapes), 1, 0.0
        if given.shape:
            form = FORMS[given.shape]
            if given.shape not in forms:
                forms[given.shape] = len(shapes)
                _add_form(given.shape, shapes)
            kind["first_shape"], kind["shapes"] = forms[given.shape], form.variants
            kind["aspect"], kind["narrowness"] = given.aspect or form.aspect, form.narrowness
        else:
            own_mu_per_mm = _add_model(f"contaminants.kinds[{number}]", given, next(models), shapes)
            kind["shapes"] = len(shapes) - kind["first_shape"]
        kind["mu_per_mm"] = attenuation(recipe, given) or own_mu_per_mm
    return kinds


def attenuation(recipe: RadiographRecipe, matter: Matter) -> Span | None:
    """With spectra it comes from their table, and this is a factor on that."""
    if matter.mu_per_mm or not matter.substance:
        return matter.mu_per_mm
    value = 1.0 if recipe.spectra else resolve(matter.substance).mu_per_mm(recipe.object.kev)[0]
    return value, value


def _add_form(name: str, shapes: Shapes) -> None:
    for variant in range(FORMS[name].variants):
        mask, voxel = form_mask(name, variant)
        sides = np.ceil(np.divide(mask.shape[::-1], FORMS[name].probes))
        shape = shapes.add(mask.astype(np.uint8), 1, voxel, sides, False)
        shape["axes"], shape["length_mm"] = np.eye(3), 1


def _add_model(key: str, given: Contaminant, model: ObjectModel, shapes: Shapes) -> float:
    """Add the whole model, or each piece of one material; return the attenuation that it has."""
    volumes_mm3, voxel_mm = np.array(model.volumes_mm3()), np.array(model.voxel_mm[::-1])
    if given.piece:
        label = model.label_of(f"{key}.piece", given.piece)
        found = pieces(model.labels == label, _MIN_PIECE_VOXELS) if volumes_mm3[label - 1] else []
        masks, volumes_mm3 = [mask for mask, _ in found], np.arange(len(volumes_mm3)) == label - 1
    else:
        masks = [model.labels[bounding_box(model.labels)] > 0]
    if not masks:
        raise InputError(f"{key}: its model holds no {given.piece} of {_MIN_PIECE_VOXELS} voxels")
    for mask in masks:
        if max(mask.shape) > _MAX_MODEL_SIDE:
            raise InputError(
                f"{key}: a contaminant may be {_MAX_MODEL_SIDE} voxels long, and this one is "
                f"{max(mask.shape)}; raise its voxel_mm, or bin it"
            )
        side_mm = (voxel_mm * mask.shape[::-1]).max() / _PROBES_ALONG_A_MODEL
        sides = np.clip(np.round(side_mm / voxel_mm), 1, mask.shape[::-1])
        shape = shapes.add(mask.astype(np.uint8), 1, voxel_mm, sides, False)
        shape["axes"], shape["length_mm"] = _principal_axes(mask, voxel_mm)
    return float(np.average([each.mu_per_mm for each in model.materials], weights=volumes_mm3))


def _principal_axes(mask: Array, voxel_mm: Array) -> tuple[Array, float]:
    """Of the tighter of two boxes: the grid's, which suits drawn parts, or the inertia's."""
    points_mm = np.argwhere(mask)[:, ::-1] * voxel_mm
    inertial = np.linalg.eigh(np.cov(points_mm.T))[1].T
    # Their signs are arbitrary, and every machine must draw the same.
    inertial *= np.sign(inertial @ [1, 0.31, 0.097])[:, None]
    boxes = [(axes, np.ptp(points_mm @ axes.T, axis=0)) for axes in (np.eye(3), inertial)]
    grid, turned = (
        (axes, sides + np.linalg.norm(axes * voxel_mm, axis=1)) for axes, sides in boxes
    )
    axes, sides_mm = turned if turned[1].prod() < 0.8 * grid[1].prod() else grid
    axes = axes[np.argsort(-sides_mm, kind="stable")]
    axes[2] *= np.linalg.det(axes).round()
    return axes, float(sides_mm.max())


def make_hosts(recipe: RadiographRecipe, model: ObjectModel, labels: Array, body: np.void) -> Array:
    """`labels` is the body as it is stored."""
    hosts, made = np.zeros(len(recipe.kinds), HOST), dict[int, int]()
    most_common = 1 + int(np.argmax(model.volumes_mm3())) if recipe.kinds else 0
    for number, (host, given) in enumerate(zip(hosts, recipe.kinds, strict=True)):
        key = f"contaminants.kinds[{number}].host"
        label = model.label_of(key, given.host) if given.host else most_common
        if label in made:
            hosts[number] = hosts[made[label]]
            continue
        made[label], mask = number, labels == label
        if not (voxels := np.count_nonzero(mask)):
            raise InputError(f"{key}: the model holds no {model.materials[label - 1].name}")
        host["label"], host["is_exposed"] = label, _is_exposed(mask, labels)
        host["spacing_mm"] = np.cbrt(voxels * body["voxel_mm"].prod() / HOST_POINTS)
        host["points_mm"] = body["box_mm"][0] + spread_points(mask, HOST_POINTS) * body["voxel_mm"]
    return hosts


def _is_exposed(mask: Array, labels: Array) -> bool:
    """Whether a fair share of the lines through the body along x begin with the mask."""
    filled = labels > 0
    first = np.take_along_axis(mask, filled.argmax(axis=2)[..., None], axis=2)
    return bool(np.count_nonzero(first) > 0.05 * np.count_nonzero(filled.any(axis=2)))
