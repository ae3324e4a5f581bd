"""Contaminants: which ones a scene holds, and where. They stay rigid in a bent product."""

import math
from typing import NamedTuple, Self

import numpy as np

from xrayfeed.generator.compute import draws
from xrayfeed.generator.compute.jit import Record, entry, host
from xrayfeed.generator.compute.matrices import (
    IDENTITY,
    box_reach,
    composed,
    diagonal,
    frame_around,
    inverted,
    normalised,
    rotation,
    store,
    store_matrix,
    transposed,
)
from xrayfeed.generator.compute.random_numbers import CONTAMINANT_KEY
from xrayfeed.generator.compute.vectors import (
    Matrix,
    add,
    apply,
    length,
    load,
    load_matrix,
    subtract,
    times,
)
from xrayfeed.generator.radiographs.kernels.records import CONTAMINANT, Drawn
from xrayfeed.generator.radiographs.scenes.inserts import add_insert, index_inserts, set_shadow
from xrayfeed.generator.radiographs.scenes.library import Library
from xrayfeed.generator.radiographs.scenes.pose import unwarped
from xrayfeed.generator.radiographs.scenes.sites import (
    Site,
    find_surface,
    fits,
    half_sides_mm,
    point_in,
    room,
    slide_out,
)
from xrayfeed.generator.radiographs.scenes.views import Rig, in_view, rig_of, view_of
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.defects import MAX_OBJECTS

_PLACE_TRIES = 512
# Across the narrow side of a shadow.
_RAYS_ACROSS = 15

# One contaminant of a scene. What it is gets drawn once, so that hard ones are no rarer.
CHOSEN = np.dtype(
    [
        ("kind", "i8"),
        ("shape", "i8"),
        ("size_mm", "f8"),
        ("stretch", "f8", (3, 3)),
        ("centre_mm", "f8", 3),
        ("radius_mm", "f8"),
    ],
    align=True,
)


class Work(NamedTuple):
    stream: Array
    chosen: Array

    @classmethod
    def new(cls) -> Self:
        return cls(np.empty(2, np.uint64), np.zeros(MAX_OBJECTS, CHOSEN))


@entry
def contaminate(
    plan: Record, library: Library, seed: int, start: int, drawn: Drawn, layouts: Array, work: Work
) -> None:
    """With a stream of their own, contaminants change nothing else of a tuple."""
    stream, kinds = work.stream, library.kinds
    for item in range(len(layouts)):
        scene, layout, inserts = drawn.scenes[item], layouts[item], drawn.inserts[item]
        draws.restart(stream, seed, CONTAMINANT_KEY, start + item)
        for number in range(len(kinds)):
            mu_per_mm = draws.within(stream, kinds[number]["mu_per_mm"])
            scene["mu_scale"][scene["materials"] + 1 + number] = mu_per_mm
        count = draws.count(stream, plan["contaminant_counts"][layout["by_contaminants"]])
        for one in work.chosen[:count]:
            _choose(stream, library, one)
        for number in range(count):
            if not _place(stream, library, drawn, item, layout, work.chosen[: number + 1]):
                layout["missed_kind"] = work.chosen[number]["kind"]
                work.chosen[number]["radius_mm"] = -1e30
        index_inserts(scene, inserts)


@host
def _choose(stream: Array, library: Library, one: Record) -> None:
    one["kind"] = draws.choice(stream, library.kinds["chance"])
    kind = library.kinds[one["kind"]]
    one["shape"] = kind["first_shape"] + draws.below(stream, kind["shapes"])
    shape, (low_mm, high_mm) = library.shapes[one["shape"]], kind["size_mm"]
    if not high_mm:
        one["size_mm"] = shape["length_mm"]
    elif kind["log_uniform"]:
        one["size_mm"] = draws.log_between(stream, low_mm, high_mm)
    else:
        one["size_mm"] = draws.between(stream, low_mm, high_mm)
    aspect = draws.within(stream, kind["aspect"])
    # A wire goes by its diameter, and all else by its length.
    long = one["size_mm"] / shape["length_mm"] * (aspect if kind["is_wire"] else 1.0)
    wide = long / aspect ** draws.within(stream, kind["narrowness"])
    stretch = composed(diagonal((long, wide, long / aspect)), load_matrix(shape["axes"]))
    store_matrix(one["stretch"], stretch)
    box_mm = length(box_reach(stretch, half_sides_mm(shape)))
    one["radius_mm"] = one["size_mm"] / 2 if kind["is_sphere"] else box_mm


@host
def _place(
    stream: Array, library: Library, drawn: Drawn, item: int, layout: Record, chosen: Array
) -> bool:
    """Add the last of the chosen, if it finds a place."""
    scene, one, rig = drawn.scenes[item], chosen[-1], rig_of(layout)
    kind, shape = library.kinds[one["kind"]], library.shapes[one["shape"]]
    body, own = library.bodies[scene["model"]], library.hosts[scene["model"], one["kind"]]
    probes_mm = library.probes_mm[shape["first_probe"] : shape["first_probe"] + shape["probes"]]
    for _ in range(_PLACE_TRIES):
        which = draws.below(stream, scene["product_count"])
        pose, objects = layout["poses"][which], 0 if which else layout["objects"]
        view, product = view_of(rig, pose), drawn.products[item, which]
        site = Site(library.voxels, body, product, drawn.parts[item, 1 : 1 + objects])
        model_mm, thin = point_in(stream, own), draws.direction(stream, False)
        label, to_body, outward = int(own["label"]), inverted(view.matrix), thin
        if room(site, model_mm)[0] != label:
            continue
        if kind["on_surface"]:
            label, model_mm, outward = find_surface(site, model_mm, thin)
            if label < 0 or (own["is_exposed"] and label):
                continue
            thin = normalised(apply(transposed(to_body), outward))
        spin = rotation((0.0, 0.0, 360 * draws.unit(stream)))
        # Unturned, a sphere's box fits its shadow best.
        turn = IDENTITY if kind["is_sphere"] else composed(transposed(frame_around(thin)), spin)
        matrix, point_mm = composed(turn, load_matrix(one["stretch"])), unwarped(product, model_mm)
        in_body = composed(to_body, matrix)
        if kind["on_surface"]:
            is_free, point_mm = slide_out(site, label, point_mm, outward, in_body, shape, probes_mm)
        else:
            is_free = fits(site, label, point_mm, in_body, shape, probes_mm)
        store(one["centre_mm"], add(apply(view.matrix, point_mm), view.offset_mm))
        if kind["on_surface"] and not rig.cone:
            floor_mm = rig.source_mm + pose["middle_mm"][1] + pose["half_mm"][1] - pose["wall_mm"]
            is_free &= one["centre_mm"][1] + box_reach(matrix, half_sides_mm(shape))[1] <= floor_mm
        if is_free and in_view(view, point_mm) and _is_apart(one, chosen[:-1]):
            _add(rig, kind, shape, one, matrix, label, scene, drawn.inserts[item])
            return True
    return False


@host
def _is_apart(one: Record, others: Array) -> bool:
    for other in others:
        apart_mm = length(subtract(load(one["centre_mm"]), load(other["centre_mm"])))
        if apart_mm < one["radius_mm"] + other["radius_mm"]:
            return False
    return True


@host
def _add(
    rig: Rig,
    kind: Record,
    shape: Record,
    one: Record,
    matrix: Matrix,
    host_label: int,
    scene: Record,
    inserts: Array,
) -> None:
    label = scene["materials"] + 1 + one["kind"]
    insert, volume = add_insert(scene, inserts, CONTAMINANT, label, host_label), shape["volume"]
    insert["kind"], insert["size_mm"] = kind["name"], one["size_mm"]
    to_view, centre_mm = composed(matrix, diagonal(load(shape["voxel_mm"]))), load(one["centre_mm"])
    for axis in range(3):
        insert["size"][axis], insert["address"][axis] = (
            volume["size"][axis],
            volume["address"][axis],
        )
    half = apply(inverted(diagonal(load(shape["voxel_mm"]))), half_sides_mm(shape))
    # The volume's outermost voxels are empty.
    set_shadow(insert, rig, to_view, centre_mm, add(half, (1.0, 1.0, 1.0)), half)

    depth_t = centre_mm[1] / rig.detector_mm
    row_t = depth_t if rig.cone else 1.0
    insert["widening"] = (centre_mm[1] / rig.source_mm) ** (1 + rig.cone)
    # The box's shadow is made of the three parallelograms that its edges span.
    a, b, c = transposed(composed(to_view, diagonal(times(half, 2.0))))
    area_mm2 = abs(a[0] * b[2] - a[2] * b[0]) + abs(b[0] * c[2] - b[2] * c[0])
    area_mm2 += abs(c[0] * a[2] - c[2] * a[0])
    bounds = insert["bounds_pixels"]
    area = area_mm2 / (depth_t * rig.column_mm * row_t * rig.row_mm)
    narrow = area / math.hypot(bounds[1] - bounds[0], bounds[3] - bounds[2])
    insert["rays_per_pixel"] = min((_RAYS_ACROSS / narrow) ** 2, 1e30)
