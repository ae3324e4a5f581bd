"""The slow, obvious way: build the deformed volume, and sample it densely along each ray.

It follows docs/method.md, in float64, and shares no code with the kernels. The recipe's body affine
and scanner must be fixed. What is random by nature (waves, seeds, objects) is read from the scene.
"""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from support.shapes import centres_mm


def fixed(spans):
    return np.array([spans[axis][0] for axis in "xyz"])


def view_vectors(scanner):
    """ASTRA's: the source, the detector's centre, and the steps along a row and down a column."""
    turn = Rotation.from_euler("xz", [scanner.tilt_deg[0], scanner.angle_deg[0]], degrees=True)
    source_mm, detector_mm = scanner.source_object_mm[0], scanner.source_detector_mm[0]
    centre = scanner.column_offset_mm[0], detector_mm - source_mm, scanner.row_offset_mm[0]
    pixel_mm = scanner.pixel_mm
    return turn.apply([(0, -source_mm, 0), centre, (pixel_mm, 0, 0), (0, 0, pixel_mm)])


def rays(scanner):
    """The source, and a unit vector to each pixel's centre."""
    source, centre, along_row, down_column = view_vectors(scanner)
    row, column = (np.arange(n) - (n - 1) / 2 for n in (scanner.rows, scanner.columns))
    towards = centre + row[:, None, None] * down_column + column[:, None] * along_row - source
    return source, towards / np.linalg.norm(towards, axis=-1, keepdims=True)


def body_to_world(deformation):
    matrix = np.diag(fixed(deformation.scale))
    for amount, place in zip(fixed(deformation.shear), [(0, 1), (1, 2), (2, 0)], strict=True):
        shear = np.eye(3)
        shear[place] = amount
        matrix = shear @ matrix
    turn = Rotation.from_euler("xyz", fixed(deformation.rotation_deg), degrees=True)
    return turn.as_matrix() @ matrix


def look_up(volume, xyz_voxels):
    zyx = np.moveaxis(np.floor(xyz_voxels), -1, 0)[::-1]
    return ndimage.map_coordinates(volume, zyx, order=0, mode="constant")


def edited_model(recipe, model, scene):
    """The model without its foreign objects and removed cells, and those objects' masks."""
    number = {material.name: n + 1 for n, material in enumerate(model.materials)}
    labels, pieces = model.labels.copy(), []
    if objects := recipe.foreign_objects:
        found = labels == number[objects.material]
        numbered, _ = ndimage.label(found, np.ones((3, 3, 3)))
        boxes = enumerate(ndimage.find_objects(numbered), 1)
        pieces = [(numbered[box] == n) * np.uint8(number[objects.material]) for n, box in boxes]
        labels[found] = number[objects.host]
    if removal := recipe.region_removal:
        voxels = np.argwhere(labels == number[removal.material])
        # Seeds are measured from one voxel outside the body's box.
        corner = np.array([side.start - 1 for side in ndimage.find_objects(labels.clip(0, 1))[0]])
        points_mm = ((voxels - corner + 0.5) * model.voxel_mm)[:, ::-1]
        _, cell = KDTree(scene["seeds_mm"][: scene["cells"]]).query(points_mm)
        labels[tuple(voxels[cell >= scene["kept_cells"]].T)] = number[removal.host]
    return labels, pieces


class Deformed:
    """One tuple's object in the world."""

    def __init__(self, recipe, source, model, index):
        [scene], [[self.scene]], [parts], *_ = source.sampler.sample(0, index, 1)
        self.recipe, self.model = recipe, model
        self.labels, pieces = edited_model(recipe, model, self.scene)
        # The library lists pieces from the largest down.
        pieces.sort(key=lambda piece: -np.count_nonzero(piece))
        addresses = list(source.sampler.library.shapes["volume"]["address"][:, 0])
        placed = parts[1 : scene["part_count"]]
        self.objects = [(part, pieces[addresses.index(part["address"][0])]) for part in placed]
        self.mu_per_mm = scene["mu_scale"][: len(model.materials) + 1].astype(float)
        self.covered = set()

    def at(self, world_mm):
        """The label at each point. Labels that objects were put over are noted in `covered`."""
        deformation, scene = self.recipe.deformation, self.scene
        to_body = np.linalg.inv(body_to_world(deformation))
        body = (world_mm - fixed(deformation.translation_mm)) @ to_body.T
        turns = body @ scene["wave_per_mm"].T + scene["wave_phase"]
        point = body + np.sin(2 * np.pi * turns) @ scene["wave_mm"]
        middle = np.divide(self.labels.shape[::-1], 2)
        labels = look_up(self.labels, point / self.model.voxel_mm[::-1] + middle)
        for part, piece in self.objects:
            inside = look_up(piece, point @ part["to_voxels"].T + part["origin_voxels"] - 1) > 0
            self.covered.update(labels[inside].tolist())
            labels[inside] = piece.max()
        return labels

    def volume(self, side, pitch_mm):
        z, y, x = centres_mm((side,) * 3, pitch_mm)
        planes = (np.stack(np.broadcast_arrays(x[0], y[0], each), axis=-1) for each in z.ravel())
        volume = np.array([self.at(plane) for plane in planes])
        assert np.count_nonzero(volume) == np.count_nonzero(volume[1:-1, 1:-1, 1:-1])
        return volume


def dense_lengths(label_at, labels, scanner, reach_mm, step_mm, every):
    """The path through each label in mm, as (row, column, label), for every n-th row and column."""
    source, directions = rays(scanner)
    distances = np.linalg.norm(source) + np.arange(-reach_mm, reach_mm, step_mm)
    rows = (
        label_at(source + row[:, None] * distances[:, None]) for row in directions[::every, ::every]
    )
    return step_mm * np.array([(met[..., None] == np.arange(labels)).sum(axis=1) for met in rows])
