"""A recipe's models, taken apart once into the bodies and objects that scenes are built from."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from xrayfeed.generator.models.model import (
    MAX_HARDENING_NODES,
    MAX_MATERIALS,
    ObjectModel,
    Texture,
)
from xrayfeed.generator.physics.materials import resolve
from xrayfeed.generator.radiographs.kernels.records import FIELD, MESH, NO_LABEL
from xrayfeed.generator.radiographs.scenes import grey, resting
from xrayfeed.generator.radiographs.scenes.atlas import VOLUME, Atlas
from xrayfeed.generator.radiographs.scenes.kinds import make_hosts, make_kinds
from xrayfeed.generator.radiographs.scenes.meshing import Detail, Meshes
from xrayfeed.generator.radiographs.scenes.shapes import (
    Shapes,
    covering_blocks,
    low_corner,
    pieces,
    spread_points,
)
from xrayfeed.generator.surfaces.faces import face_counts
from xrayfeed.generator.surfaces.surface import Surface
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.defects import ForeignObjects
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe

# Region removal aims at its fraction by counting these points; the label comes from the rays.
REGION_POINTS = 2048
BODY_POINTS = 512
REGION_BLOCKS = 1024
# A defect leaves a halo in the texture, which would stay behind when the defect goes.
_HALO_VOXELS = 2

BODY = np.dtype(
    [
        ("volume", VOLUME),
        ("voxel_mm", "f8", 3),
        ("box_mm", "f8", (2, 3)),
        ("label_bits", "u4"),
        ("materials", "u4"),
        # With spectra, attenuation comes from the entry of object.materials, and mu_per_mm is 1.
        ("mu_per_mm", "f8", (MAX_MATERIALS + 1, 2)),
        ("substances", "i8", MAX_MATERIALS),
        ("mesh", MESH),
        # Twice the volume of a label over its area, at the least.
        ("thinnest_mm", "f8"),
        # Of its grey fields, along the beam.
        ("cell_voxels", "f8", 3),
        ("is_slice", "?"),
        ("hardening", "f8", (MAX_HARDENING_NODES, 2)),
        ("object_label", "u4"),
        ("object_host_label", "u4"),
        ("first_shape", "i8"),
        ("shapes", "i8"),
        ("region_label", "u4"),
        ("region_host_label", "u4"),
        ("region_fraction", "f8"),
        ("region_points_mm", "f4", (3, REGION_POINTS)),
        ("body_points_mm", "f4", (3, BODY_POINTS)),
        # The middles of blocks that hold all of the region, and how far each reaches from there.
        ("region_blocks_mm", "f4", (3, REGION_BLOCKS)),
        ("block_reach_mm", "f8"),
        ("hull_mm", "f8", (resting.HULL_POINTS, 3)),
        ("rest_normals", "f8", (resting.RESTS, 3)),
        ("rest_chances", "f8", resting.RESTS),
    ],
    align=True,
)


class Library(NamedTuple):
    voxels: Array
    bodies: Array
    shapes: Array
    probes_mm: Array
    kinds: Array
    # (body, kind)
    hosts: Array
    vertices: Array
    triangles: Array
    # (body, FIELD)
    fields: Array


def build_library(recipe: RadiographRecipe, models: Iterable[ObjectModel]) -> Library:
    """`models` are the products', and then the contaminants'."""
    builder, rest = _Builder(recipe), iter(models)
    bodies = np.zeros(len(recipe.object.models), BODY)
    hosts = np.array([builder.add_body(body, next(rest)) for body in bodies])
    kinds = make_kinds(recipe, rest, builder.shapes)
    fields = np.zeros((len(bodies), max(map(len, builder.fields))), FIELD)
    for row, own in zip(fields, builder.fields, strict=True):
        row[: len(own)] = own
    shapes, meshes = builder.shapes.arrays(), builder.meshes.arrays()
    return Library(builder.atlas.voxels(), bodies, *shapes, kinds, hosts, *meshes, fields)


class _Builder:
    def __init__(self, recipe: RadiographRecipe) -> None:
        self._recipe = recipe
        self.atlas = Atlas()
        self.shapes, self.meshes, self._detail = Shapes(self.atlas), Meshes(), Detail.of(recipe)
        self.fields: list[list[Array]] = []

    def add_body(self, body: np.void, model: ObjectModel) -> Array:
        """Fill in the BODY, and return its HOSTs."""
        box = model.box(self._recipe.object.texture)
        labels = model.labels[box].copy()
        voxel_mm = np.array(model.voxel_mm[::-1])
        corner_mm = (low_corner(box) - np.array(model.labels.shape[::-1]) / 2) * voxel_mm
        # Seen by one row, a single slice stands for an object that is the same at every height.
        is_slice = len(model.labels) == self._recipe.scanner.rows == 1
        if is_slice and (self._recipe.contaminants or self._recipe.belt):
            raise InputError(
                "[contaminants] and [belt] need a model with more than one slice; "
                "for a single one, use [foreign_objects]"
            )
        body["voxel_mm"], body["is_slice"] = voxel_mm, is_slice
        hardening = model.hardening if self._recipe.object.hardening else ()
        body["hardening"][: len(hardening) or 1] = hardening or 1
        body["box_mm"] = corner_mm, corner_mm + np.array(labels.shape[::-1]) * voxel_mm
        body["label_bits"] = len(model.materials).bit_length()
        body["materials"] = len(model.materials)
        self._add_attenuation(body, model)

        if objects := self._recipe.foreign_objects:
            body["object_label"] = model.label_of("foreign_objects.material", objects.material)
            body["object_host_label"] = model.label_of("foreign_objects.host", objects.host)
            found = labels == body["object_label"]
            self._add_shapes(body, objects, found)
            labels[found] = body["object_host_label"]

        body["region_label"] = NO_LABEL
        if removal := self._recipe.region_removal:
            body["region_label"] = model.label_of("region_removal.material", removal.material)
            body["region_host_label"] = model.label_of("region_removal.host", removal.host)
            region = labels == body["region_label"]
            if not region.any():
                raise InputError(f"region_removal.material: the model holds no {removal.material}")
            body["region_fraction"] = np.count_nonzero(region) / np.count_nonzero(labels)
            for name, mask in (("region_points_mm", region), ("body_points_mm", labels)):
                body[name] = (corner_mm + spread_points(mask, body[name].shape[1]) * voxel_mm).T
            middles, sides = covering_blocks(region, voxel_mm, REGION_BLOCKS)
            body["region_blocks_mm"] = (corner_mm + middles * voxel_mm).T
            body["block_reach_mm"] = np.linalg.norm(sides * voxel_mm) / 2 + self._detail.pixel_mm

        bits = int(body["label_bits"])
        body["volume"] = self.atlas.add(labels, bits, voxel_mm, corner_mm, is_slice)
        if self._recipe.belt:
            body["hull_mm"] = corner_mm + resting.hull_points(labels) * voxel_mm
            centre_mm = corner_mm + resting.centre_of_volume(labels) * voxel_mm
            body["rest_normals"], body["rest_chances"] = resting.rests(body["hull_mm"], centre_mm)
        hosts = make_hosts(self._recipe, model, labels, body)
        self._add_matter(body, model, box, labels)
        return hosts

    def _add_matter(
        self, body: np.void, model: ObjectModel, box: tuple[slice, ...], labels: Array
    ) -> None:
        """What rays cross: its surfaces, and its grey fields. It changes `labels`."""
        voxel_mm, faces = body["voxel_mm"], face_counts(labels)
        volumes = np.array([np.count_nonzero(labels == n) for n in range(len(faces))])
        cells = grey.cell_voxels(labels.shape, voxel_mm, self._detail.pixel_mm)
        body["cell_voxels"] = cells[1]
        self.fields.append(fields := [])
        if model.texture and self._recipe.object.texture:
            fields.append(self._texture_field(body, model, box, model.texture, cells))
        shown = np.arange(1 + MAX_MATERIALS)
        if body["object_label"]:
            shown[body["object_label"]] = body["object_host_label"]
        if model.surface:
            vertices, triangles = model.surface
            sides = shown[triangles[:, 3:]]
            surface = Surface(
                vertices - low_corner(box), np.hstack([triangles[:, :3], sides], dtype=np.int32)
            )
        else:
            is_drawn = body["is_slice"] or self._recipe.region_removal
            for mask, label, host in () if is_drawn else grey.fine_labels(labels, faces, volumes):
                fields.append(
                    field := grey.add_field(self.atlas, mask * np.int8(grey.FULL), *cells)
                )
                field["label"], field["host_label"] = label, host
                field["share"], field["is_body"] = 1 / grey.FULL, not host
            surface = self._detail.surface(
                labels, int(faces.sum()), voxel_mm, bool(body["is_slice"])
            )
        if body["region_label"] != NO_LABEL:
            shown[body["region_label"]] = body["region_host_label"]
        body["mesh"] = self.meshes.add(surface, self._detail, voxel_mm, body["region_label"], shown)
        areas = (faces.sum(axis=0) + faces.sum(axis=1))[1:]
        thickness = 2 * volumes[1:][areas > 0] / areas[areas > 0]
        body["thinnest_mm"] = thickness.min(initial=1e30) * voxel_mm.min()

    def _add_attenuation(self, body: np.void, model: ObjectModel) -> None:
        given, spans = self._recipe.object, body["mu_per_mm"][1 : 1 + len(model.materials)]
        if self._recipe.spectra:
            body["substances"][: len(spans)], spans[:] = _substances(self._recipe, model), 1
            return
        spans[:] = [[material.mu_per_mm] for material in model.materials]
        for name, substance in given.materials.items():
            label = model.label_of("a key of object.materials", name)
            spans[label - 1] = resolve(substance).mu_per_mm(given.kev)
        for name, span in given.mu_per_mm.items():
            spans[model.label_of("a key of object.mu_per_mm", name) - 1] = span
        if not spans.any() and (name := model.materials[0].name) not in given.mu_per_mm:
            raise InputError(
                f"the model has no attenuation of its own. Give object.mu_per_mm = {{ {name} = "
                f'0.07 }}; or object.materials = {{ {name} = "Al" }}, with object.kev or '
                "[[spectra]]"
            )

    def _texture_field(
        self,
        body: np.void,
        model: ObjectModel,
        box: tuple[slice, ...],
        texture: Texture,
        cells: tuple[Array, Array],
    ) -> Array:
        """It counts as more or less of the material that absorbs the most in all."""
        labels, levels = model.labels[box], texture.levels[box]
        defects = (labels == body["region_label"]) | (labels == (body["object_label"] or NO_LABEL))
        if defects.any():
            levels = np.where(grey.grown(defects, _HALO_VOXELS), np.int8(0), levels)
        mu_per_mm = np.array([material.mu_per_mm for material in model.materials])
        volumes = [np.count_nonzero(labels == 1 + n) for n in range(len(mu_per_mm))]
        main, field = (
            int((mu_per_mm * volumes).argmax()),
            grey.add_field(self.atlas, levels, *cells),
        )
        field["label"], field["share"] = (
            1 + main,
            texture.step_per_mm / (mu_per_mm[main] or math.inf),
        )
        return field

    def _add_shapes(self, body: np.void, objects: ForeignObjects, found: Array) -> None:
        if not found.any():
            raise InputError(f"foreign_objects.material: the model holds no {objects.material}")
        masks, voxel_mm = pieces(found, objects.min_voxels), body["voxel_mm"]
        needed = objects.counts[-1][1] if objects.placement == "scanned" else 1
        if len(masks) < needed:
            raise InputError(
                f"foreign_objects: the recipe needs {needed} pieces of {objects.material} of "
                f"min_voxels = {objects.min_voxels} or more, and the model has {len(masks)}; "
                'lower min_voxels, or copy them with placement = "moved"'
            )
        body["first_shape"], body["shapes"] = len(self.shapes), len(masks)
        # A probe must stay smaller than the reach that a voxel of the body can record.
        widest_probe = max(1, min(4, int(8 / max(high for _, high in objects.scale.values()))))
        for mask, corner in masks:
            side = min(math.ceil(max(mask.shape) / 8), widest_probe)
            # About cubic in mm, since a probe turns with its object.
            sides = np.maximum(side * voxel_mm.min() / voxel_mm, 1).round()
            sides = np.minimum(sides, mask.shape[::-1])
            labels, bits = mask * np.uint8(body["object_label"]), int(body["label_bits"])
            shape = self.shapes.add(labels, bits, voxel_mm, sides, body["is_slice"])
            detail = self._detail.of_objects(max(high for _, high in objects.scale.values()))
            surface = detail.surface(
                labels, int(face_counts(labels).sum()), voxel_mm, bool(body["is_slice"])
            )
            shape["mesh"] = self.meshes.add(surface, detail, voxel_mm, body["object_label"])
            middle = corner + np.array(mask.shape[::-1]) / 2
            shape["centre_mm"] = body["box_mm"][0] + middle * voxel_mm


def _substances(recipe: RadiographRecipe, model: ObjectModel) -> list[int]:
    given = [name.lower() for name in recipe.object.materials]
    if missing := [each.name for each in model.materials if each.name.lower() not in given]:
        raise InputError(
            f"object.materials: with [[spectra]], say what the model's {', '.join(missing)} "
            f'is made of, as in {{ {missing[0]} = "water" }}'
        )
    return [given.index(each.name.lower()) for each in model.materials]
