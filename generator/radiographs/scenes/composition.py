"""Draws each scene's products, with their own defects, in compiled code."""

from typing import NamedTuple, Self

import numpy as np

from xrayfeed.generator.compute import draws
from xrayfeed.generator.compute.jit import Record, entry, host, u64
from xrayfeed.generator.compute.matrices import IDENTITY, store, store_matrix
from xrayfeed.generator.compute.random_numbers import ANGLE_KEY, CLASS_KEY, SCENE_KEY, random_bits
from xrayfeed.generator.compute.vectors import load, load_matrix
from xrayfeed.generator.radiographs.kernels.records import NO_INSERT, NO_LABEL, Drawn
from xrayfeed.generator.radiographs.scenes.belt import add_packages, lay_out
from xrayfeed.generator.radiographs.scenes.cell_windows import WORK_ROWS, frame_cells
from xrayfeed.generator.radiographs.scenes.inserts import add_part, index_inserts
from xrayfeed.generator.radiographs.scenes.library import REGION_BLOCKS, Library
from xrayfeed.generator.radiographs.scenes.placement import place_objects
from xrayfeed.generator.radiographs.scenes.pose import draw_turntable, draw_warp, set_part
from xrayfeed.generator.radiographs.scenes.removal import Workspace, remove_regions
from xrayfeed.generator.radiographs.scenes.sheets import lay_out_sheets
from xrayfeed.generator.radiographs.scenes.views import Rig, aim, draw_rig, view_of
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.defects import MAX_OBJECTS
from xrayfeed.protocol.splits import TEST_START, VALIDATION_START

_TRIES = 8
# From the body frame to the view's, as in a POSE; and the detector's corner, as in a Rig.
VIEW = np.dtype([("matrix", "f8", (3, 3)), ("shift_mm", "f8", 3), ("corner_mm", "f8", 2)])


class Scratch(NamedTuple):
    stream: Array
    spheres_mm: Array
    regions: Workspace
    blocks: Array

    @classmethod
    def new(cls) -> Self:
        blocks = np.empty((WORK_ROWS, REGION_BLOCKS), np.float32)
        return cls(np.empty(2, np.uint64), np.empty((MAX_OBJECTS, 4)), Workspace.new(), blocks)


@entry
def draw_scenes(
    plans: Array,
    library: Library,
    seed: int,
    start: int,
    drawn: Drawn,
    layouts: Array,
    work: Scratch,
    views: Array,
    on_belt: bool | None,
) -> None:
    """With `on_belt` as None, the belt's code is not even compiled.

    `views` is empty, or has a VIEW for each scene, which replaces what was drawn.
    """
    stream, first = work.stream, plans[0]
    for item in range(len(layouts)):
        index, scene, layout = start + item, drawn.scenes[item], layouts[item]
        products, parts, inserts = drawn.products[item], drawn.parts[item], drawn.inserts[item]
        split = int(index >= VALIDATION_START) + int(index >= TEST_START)
        # Every held-out tuple shows an object of its own.
        volume = index % first["volumes"] if first["volumes"] and not split else index
        by_objects = _aim_at_class(first, seed, volume, layout)
        draws.restart(stream, seed, SCENE_KEY, volume)
        scene["model"] = first["models"][split, draws.below(stream, first["model_counts"][split])]
        body = library.bodies[scene["model"]]
        plan = plans[int(body["is_slice"])]
        _draw_materials(stream, plan, body, scene)
        wanted = 1 if on_belt is None else draws.count(stream, plan["products"])
        for _ in range(_TRIES):
            began, poses = stream[1], layout["poses"][:wanted]
            if on_belt is None:
                draw_turntable(stream, plan, poses[0], -1.0)
                rig = draw_rig(stream, plan)
            else:
                rig = draw_rig(stream, plan)
                poses = poses[: lay_out(stream, plan, body, rig, poses)]
            layout["products_fit"], scene["product_count"] = len(poses) == wanted, len(poses)
            if _draw_defects(plan, library, rig, by_objects, scene, products, parts, layout, work):
                break
        if plan["volumes"]:
            # The same volume, from this tuple's own angle.
            draws.restart(stream, seed, ANGLE_KEY, index)
            turn_share = draws.unit(stream)
            draws.restart(stream, seed, SCENE_KEY, volume)
            stream[1] = began
            draw_turntable(stream, plan, poses[0], turn_share)
        if len(views):
            view = views[item]
            store_matrix(poses[0]["matrix"], load_matrix(view["matrix"]))
            store(poses[0]["shift_mm"], load(view["shift_mm"]))
            rig = Rig(
                rig[0],
                rig[1],
                view["corner_mm"][0],
                view["corner_mm"][1],
                rig[4],
                rig[5],
                rig[6],
                rig[7],
                rig[8],
            )
        if on_belt is not None:
            add_packages(stream, plan, rig, poses, scene, inserts)
        _set_bodies(plan, body, rig, scene, products, parts, layout)
        for part in parts[: scene["part_count"]]:
            product = products[part["product"]]
            add_part(
                view_of(rig, poses[part["product"]]), plan, body, product, part, scene, inserts
            )
            if not part["is_whole"] and part["insert"] != NO_INSERT:
                frame_cells(body, scene, product, inserts[part["insert"]], work.blocks)
        lay_out_sheets(scene, products, parts[: scene["part_count"]], inserts)
        index_inserts(scene, inserts)


@host
def _aim_at_class(plan: Record, seed: int, index: int, layout: Record) -> int:
    """Each run of as many indices as there are classes holds every class once."""
    classes = plan["count_classes"] * plan["contaminant_classes"] * plan["fraction_classes"]
    bits = random_bits(random_bits(seed, u64(CLASS_KEY)), u64(index // classes))
    wanted = (np.int64(bits >> u64(32)) + index % classes) % classes
    counted, layout["by_fraction"] = divmod(wanted, plan["fraction_classes"])
    by_objects, layout["by_contaminants"] = divmod(counted, plan["contaminant_classes"])
    layout["missed_kind"] = -1
    return int(by_objects)


@host
def _draw_materials(stream: Array, plan: Record, body: Record, scene: Record) -> None:
    for label in range(len(body["mu_per_mm"])):
        mu_per_mm = draws.within(stream, body["mu_per_mm"][label])
        scene["mu_scale"][label] = mu_per_mm * draws.within(stream, plan["mu_scale"])
    scene["materials"], scene["is_slice"] = body["materials"], body["is_slice"]


@host
def _draw_defects(
    plan: Record,
    library: Library,
    rig: Rig,
    by_objects: int,
    scene: Record,
    products: Array,
    parts: Array,
    layout: Record,
    work: Scratch,
) -> bool:
    """And each product's warp. Return whether the scene is all that was wanted."""
    stream, body = work.stream, library.bodies[scene["model"]]
    room = parts[: len(parts) - len(products) + 1]
    layout["fraction_met"] = True
    for number in range(scene["product_count"]):
        view, product = view_of(rig, layout["poses"][number]), products[number]
        draw_warp(
            stream, plan, product, body["is_slice"], rig.column_mm * rig.source_mm / rig.detector_mm
        )
        if not number:
            layout["objects"], layout["objects_fit"] = place_objects(
                stream, plan, library, body, view, product, room, work.spheres_mm, by_objects
            )
        if body["region_label"] != NO_LABEL:
            layout["fraction_met"] &= remove_regions(
                stream, plan, body, view, product, work.regions, layout["by_fraction"]
            )
    return bool(layout["products_fit"] and layout["objects_fit"] and layout["fraction_met"])


@host
def _set_bodies(
    plan: Record,
    body: Record,
    rig: Rig,
    scene: Record,
    products: Array,
    parts: Array,
    layout: Record,
) -> None:
    for number, value in enumerate(rig):
        layout["rig"][number] = value
    scene["source_detector_mm"] = rig.detector_mm
    scene["corner_mm"][0], scene["corner_mm"][1] = rig.corner_u_mm, rig.corner_v_mm * rig.cone
    scene["per_pixel_mm"][0], scene["per_pixel_mm"][1] = rig.column_mm, rig.row_mm * rig.cone
    scene["part_count"] = scene["product_count"] + layout["objects"]
    scene["per_source_mm"] = 1 / rig.source_mm
    layout["nearest_mm"], layout["farthest_mm"] = 1e30, -1e30
    for number in range(scene["product_count"]):
        pose, product = layout["poses"][number], products[number]
        nearest_mm, farthest_mm = aim(view_of(rig, pose), plan, body, product)
        if plan["has_belt"]:
            # The corners of a turned body's box go through the belt, and so perhaps the detector.
            middle_mm, half_mm = rig.source_mm + pose["middle_mm"][1], pose["half_mm"][1]
            nearest_mm, farthest_mm = middle_mm - half_mm, middle_mm + half_mm
        layout["nearest_mm"] = min(layout["nearest_mm"], nearest_mm)
        layout["farthest_mm"] = max(layout["farthest_mm"], farthest_mm)
        store(product["voxel_mm"], load(body["voxel_mm"]))
        part = parts[layout["objects"] + number if number else 0]
        set_part(part, product, body, body["volume"], IDENTITY, (0.0, 0.0, 0.0))
        part["product"], part["is_whole"] = number, False
        part["defect_label"], part["mesh"] = body["region_label"], body["mesh"]
