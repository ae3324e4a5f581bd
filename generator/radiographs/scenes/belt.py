"""Products and their packages on a belt, which lies across the beam at the view's origin."""

import math

from xrayfeed.generator.compute import draws
from xrayfeed.generator.compute.jit import Record, host
from xrayfeed.generator.compute.matrices import (
    composed,
    frame_around,
    inverted,
    normalised,
    rotation,
    store,
    store_matrix,
    transposed,
)
from xrayfeed.generator.compute.vectors import add, apply, load, load_row, subtract, times
from xrayfeed.generator.radiographs.kernels.records import PACKAGE
from xrayfeed.generator.radiographs.scenes.inserts import add_insert, set_shadow
from xrayfeed.generator.radiographs.scenes.plan import CAN, TRAY
from xrayfeed.generator.radiographs.scenes.views import Rig
from xrayfeed.protocol.layout import Array

_LAYOUT_TRIES, _PLACE_TRIES = 32, 16


@host
def lay_out(stream: Array, plan: Record, body: Record, rig: Rig, poses: Array) -> int:
    """Pose products in view and apart; return how many of them found a place."""
    for pose in poses:
        _draw_pose(stream, plan, body, pose)
    placed = 0
    # One that lands in the middle can leave no room, so all are tried anew.
    for _ in range(_LAYOUT_TRIES):
        placed = 0
        while placed < len(poses) and _find_place(stream, plan, rig, poses, placed):
            placed += 1
        if placed == len(poses):
            break
    for pose in poses[:placed]:
        moved_mm = draws.per_axis(stream, plan["translation_mm"])
        store(pose["middle_mm"], add(load(pose["middle_mm"]), moved_mm))
        store(pose["shift_mm"], add(load(pose["shift_mm"]), load(pose["middle_mm"])))
        store(pose["translation_mm"], load(pose["shift_mm"]))
    return placed


@host
def _draw_pose(stream: Array, plan: Record, body: Record, pose: Record) -> None:
    """Its shift is, for now, from the middle of its box."""
    draws.foresee_affine(stream, plan["body"], pose["affine"])
    matrix = draws.affine(stream, plan["body"])
    if plan["is_settled"]:
        face = load_row(body["rest_normals"], draws.choice(stream, body["rest_chances"]))
        x, y, down = frame_around(normalised(apply(transposed(inverted(matrix)), face)))
        matrix = composed((y, down, x), matrix)
    low, high = (1e30, 1e30, 1e30), (-1e30, -1e30, -1e30)
    for point in range(len(body["hull_mm"])):
        px, py, pz = apply(matrix, load_row(body["hull_mm"], point))
        low = min(low[0], px), min(low[1], py), min(low[2], pz)
        high = max(high[0], px), max(high[1], py), max(high[2], pz)
    middle_mm, half_mm = times(add(low, high), 0.5), times(subtract(high, low), 0.5)
    if plan["package"] == CAN:
        radius_mm = 0.0
        for point in range(len(body["hull_mm"])):
            px, _, pz = subtract(apply(matrix, load_row(body["hull_mm"], point)), middle_mm)
            radius_mm = max(radius_mm, math.hypot(px, pz))
        half_mm = radius_mm, half_mm[1], radius_mm
    wall_mm = pose["wall_mm"] = draws.within(stream, plan["wall_mm"])
    room_mm, lift_mm = draws.within(stream, plan["clearance_mm"]), wall_mm + plan["elastic_mm"][1]
    # The product lies on the floor, so all of the clearance along the beam is above it.
    store(
        pose["half_mm"], add(half_mm, (lift_mm + room_mm, lift_mm + room_mm / 2, lift_mm + room_mm))
    )
    pose["turn_deg"] = pose["angles_deg"][0] = draws.within(stream, plan["angle_deg"])
    turn = rotation((0.0, pose["turn_deg"], 0.0))
    store_matrix(pose["matrix"], composed(turn, matrix))
    store(pose["shift_mm"], subtract((0.0, room_mm / 2, 0.0), apply(turn, middle_mm)))


@host
def _reach_mm(plan: Record, pose: Record, direction_deg: float) -> float:
    """How far the footprint extends in a direction on the belt."""
    if plan["package"] == CAN:
        return float(pose["half_mm"][0])
    angle = math.radians(direction_deg - pose["turn_deg"])
    return float(
        pose["half_mm"][0] * abs(math.cos(angle)) + pose["half_mm"][2] * abs(math.sin(angle))
    )


@host
def _find_place(stream: Array, plan: Record, rig: Rig, poses: Array, number: int) -> bool:
    pose = poses[number]
    # The fan is narrowest at the product's top.
    scale = (rig.source_mm - 2 * pose["half_mm"][1]) / rig.detector_mm
    half_width_mm = rig.columns * rig.column_mm / 2
    across_mm = max(half_width_mm * scale - _reach_mm(plan, pose, 0.0), 0.0) * plan["spread"]
    along_mm = max(rig.rows * rig.row_mm / 2 - _reach_mm(plan, pose, 90.0), 0.0) * plan["spread"]
    for _ in range(_PLACE_TRIES):
        x_mm = (rig.corner_u_mm + half_width_mm) * scale + draws.between(stream, -1, 1) * across_mm
        z_mm = draws.between(stream, -1, 1) * along_mm
        store(pose["middle_mm"], (x_mm, -pose["half_mm"][1], z_mm))
        others = 0
        while others < number and _are_apart(plan, pose, poses[others]):
            others += 1
        if others == number:
            return True
    return False


@host
def _are_apart(plan: Record, one: Record, other: Record) -> bool:
    """Whether a line along a side, or across the way between their middles, parts them."""
    x_mm, _, z_mm = subtract(load(one["middle_mm"]), load(other["middle_mm"]))
    between_deg = math.degrees(math.atan2(-z_mm, x_mm))
    first_deg, second_deg = one["turn_deg"], other["turn_deg"]
    for angle_deg in (between_deg, first_deg, first_deg + 90, second_deg, second_deg + 90):
        apart_mm = math.hypot(x_mm, z_mm) * abs(math.cos(math.radians(angle_deg - between_deg)))
        taken_mm = _reach_mm(plan, one, angle_deg) + _reach_mm(plan, other, angle_deg)
        if apart_mm >= taken_mm + plan["product_gap_mm"]:
            return True
    return False


@host
def add_packages(
    stream: Array, plan: Record, rig: Rig, poses: Array, scene: Record, inserts: Array
) -> None:
    if plan["package"]:
        mu_per_mm = draws.within(stream, plan["package_mu_per_mm"])
        scene["mu_scale"][scene["materials"] + scene["additions"]] = mu_per_mm
        for pose in poses:
            _add_package(plan, rig, pose, scene, inserts)


@host
def _add_package(plan: Record, rig: Rig, pose: Record, scene: Record, inserts: Array) -> None:
    insert = add_insert(scene, inserts, PACKAGE, scene["materials"] + scene["additions"], 0)
    half_mm, wall_mm = load(pose["half_mm"]), pose["wall_mm"]
    middle_mm = add(load(pose["middle_mm"]), (0.0, rig.source_mm, 0.0))
    set_shadow(insert, rig, rotation((0.0, pose["turn_deg"], 0.0)), middle_mm, half_mm, half_mm)
    lid_mm = 0.0 if plan["package"] == TRAY else wall_mm
    store(insert["size"], times(half_mm, 2.0))
    store(insert["hollow_corner"], (wall_mm, lid_mm, wall_mm))
    walls_mm = 2 * wall_mm, wall_mm + lid_mm, 2 * wall_mm
    store(insert["hollow_size"], subtract(times(half_mm, 2.0), walls_mm))
    insert["is_round"] = plan["package"] == CAN
