"""An object model and its file. docs/models.md describes the format."""

import io
import json
import math
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from xrayfeed.generator.surfaces.surface import Surface
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.values import choices, shown
from xrayfeed.protocol.support.files import write_bytes

FORMAT = "xrayfeed-model"
VERSION = 1
MAX_MATERIALS = 15
# Up to this side, float32 places a point within a thousandth of a voxel.
MAX_SIDE = 4096
MAX_VOXELS = 2**31
MAX_HARDENING_NODES = 8
_MAX_HEADER_BYTES = 2**20

Hardening = tuple[tuple[float, float], ...]
"""Shares of the beam, each with its factor on attenuation: I = sum(share exp(-factor depth))."""


class Material(NamedTuple):
    """One of a model's materials: its `name` and its `mu_per_mm`."""

    name: str
    mu_per_mm: float


class Texture(NamedTuple):
    """What each voxel attenuates more than its material does, as int8 `levels` of `step_per_mm`."""

    levels: Array
    step_per_mm: float


@dataclass(frozen=True, eq=False)
class ObjectModel:
    """`labels` is (z, y, x), as is `voxel_mm`. Label 0 is empty; label n is `materials[n - 1]`.

    `centre_mm` is where the grid's centre lay in the volume that it was cut from, seen from that
    volume's centre, as (z, y, x).
    """

    labels: Array
    voxel_mm: tuple[float, float, float]
    materials: tuple[Material, ...]
    centre_mm: tuple[float, float, float] = (0, 0, 0)
    texture: Texture | None = None
    hardening: Hardening = ()
    # A mesh's own triangles, which are drawn in place of its voxels. They are not saved.
    surface: Surface | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_shape(self.labels.shape)
        if np.shape(self.voxel_mm) != (3,) or not all(
            0 < side < math.inf for side in self.voxel_mm
        ):
            raise InputError(f"voxel_mm must be three positive sizes, got {self.voxel_mm}")
        names = [name.lower() for name, _ in self.materials]
        if not 1 <= len(names) <= MAX_MATERIALS or len(set(names)) < len(names):
            raise InputError(f"a model has 1 to {MAX_MATERIALS} distinct materials, got {names}")
        for name, mu_per_mm in self.materials:
            if not 0 <= mu_per_mm < math.inf:
                raise InputError(f"mu_per_mm of {name} must be 0 or more, got {mu_per_mm}")
        whole = self.labels.dtype.kind in "bui"
        if not whole or self.labels.min() < 0 or not 0 < self.labels.max() <= len(names):
            raise InputError(
                f"labels must be whole numbers from 0 (empty) to {len(names)} "
                "(the last material), and not all 0"
            )
        object.__setattr__(self, "labels", np.ascontiguousarray(self.labels, np.uint8))
        self._check_measurements()

    def _check_measurements(self) -> None:
        if np.shape(self.centre_mm) != (3,) or not np.isfinite(self.centre_mm).all():
            raise InputError(f"centre_mm must be three numbers, got {self.centre_mm}")
        if self.texture:
            levels, step_per_mm = self.texture
            fits = levels.shape == self.labels.shape and levels.dtype == np.int8
            if not (fits and 0 <= step_per_mm < math.inf):
                raise InputError(
                    "a texture is int8, shaped as the labels, with a step of 0 or more"
                )
        nodes = np.array(self.hardening or [(1, 1)], float)
        fits = nodes.shape[1:] == (2,) and len(nodes) <= MAX_HARDENING_NODES
        if not (
            fits and (nodes >= 0).all() and nodes.max() < 1e3 and abs(nodes[:, 0].sum() - 1) < 1e-4
        ):
            raise InputError(
                f"hardening is up to {MAX_HARDENING_NODES} pairs of a share and a factor, "
                "none negative, with shares that add up to 1"
            )

    def label_of(self, key: str, name: str) -> int:
        """Of the material that a recipe's key names."""
        names = [material.name.lower() for material in self.materials]
        if name.lower() not in names:
            raise InputError(f"{key} = {shown(name)}: not in the model; {choices(name, names)}")
        return names.index(name.lower()) + 1

    def box(self, with_texture: bool) -> tuple[slice, ...]:
        """The smallest around its labels, and around the matter that only its texture holds."""
        boxes = [bounding_box(self.labels)]
        if self.surface:
            return tuple(slice(0, side) for side in self.labels.shape)
        if with_texture and self.texture and self.texture.levels.any():
            boxes.append(bounding_box(self.texture.levels.view(np.uint8)))
        sides = zip(*boxes, strict=True)
        return tuple(slice(min(s.start for s in each), max(s.stop for s in each)) for each in sides)

    def volumes_mm3(self) -> list[float]:
        """The volume of each material."""
        counts = sum(np.bincount(plane.ravel(), minlength=256) for plane in self.labels)
        voxel_mm3 = math.prod(self.voxel_mm)
        return [float(n * voxel_mm3) for n in np.asarray(counts)[1 : len(self.materials) + 1]]

    def save(self, path: str | Path) -> None:
        """Write the model's file. `ObjectModel.load(path)` reads it."""
        write_bytes(Path(path), self.to_bytes())

    def to_bytes(self, compressed: bool = True) -> bytes:
        header = {
            "format": FORMAT,
            "version": VERSION,
            "voxel_mm": [float(side) for side in self.voxel_mm],
            "materials": [{"name": name, "mu_per_mm": float(mu)} for name, mu in self.materials],
            "centre_mm": [float(place) for place in self.centre_mm],
            "hardening": self.hardening,
        }
        arrays: dict[str, Any] = {"labels": self.labels}
        if self.texture:
            arrays["texture"], header["texture_step_per_mm"] = self.texture
        buffer = io.BytesIO()
        (np.savez_compressed if compressed else np.savez)(
            buffer, header=json.dumps(header), **arrays
        )
        return buffer.getvalue()

    @classmethod
    def load(cls, path: str | Path) -> Self:
        return cls.from_bytes(Path(path).read_bytes(), str(path))

    @classmethod
    def from_bytes(cls, data: bytes, origin: str) -> Self:
        try:
            _check_sizes(zipfile.ZipFile(io.BytesIO(data)))
            with np.lib.npyio.NpzFile(io.BytesIO(data)) as archive:
                header = json.loads(str(archive["header"]))
                if (header["format"], header["version"]) != (FORMAT, VERSION):
                    raise InputError(
                        f"it is {header['format']} version {header['version']}, and this "
                        f"xrayfeed reads {FORMAT} version {VERSION}; upgrade xrayfeed"
                    )
                materials = tuple(Material(m["name"], m["mu_per_mm"]) for m in header["materials"])
                texture = None
                if "texture" in archive:
                    texture = Texture(archive["texture"], header["texture_step_per_mm"])
                return cls(
                    archive["labels"],
                    tuple(header["voxel_mm"]),
                    materials,
                    tuple(header.get("centre_mm", (0, 0, 0))),
                    texture,
                    tuple(map(tuple, header.get("hardening", ()))),
                )
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None
        except MemoryError:
            raise
        # zipfile, zlib, NumPy and json each have their own ways to fail on a damaged file.
        except Exception as error:
            raise InputError(
                f"{origin} is not an object model, or is damaged ({error}); "
                "make one with `xrayfeed model`"
            ) from None


def _check_sizes(archive: zipfile.ZipFile) -> None:
    """NumPy sets memory aside for whatever shape an array's header claims."""
    members = archive.infolist()
    if sum(member.file_size for member in members) > 2 * MAX_VOXELS + _MAX_HEADER_BYTES:
        raise InputError(f"it holds over {MAX_VOXELS:,} voxels; bin the volume first")
    npy = np.lib.format
    for member in members:
        name = member.filename.removesuffix(".npy")
        if name in ("header", "labels", "texture"):
            with archive.open(member) as file:
                is_first = npy.read_magic(file) == (1, 0)
                read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
                shape, _, dtype = read(file)
            if name != "header":
                check_shape(shape)
            most = _MAX_HEADER_BYTES if name == "header" else member.file_size
            if math.prod(shape) * dtype.itemsize > most:
                raise ValueError(f"{name} claims over {most:,} bytes")


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 3 or not 0 < math.prod(shape) <= MAX_VOXELS or max(shape) > MAX_SIDE:
        raise InputError(
            f"a volume has three axes of 1 to {MAX_SIDE} voxels and at most {MAX_VOXELS:,} in all, "
            f"got {' x '.join(map(str, shape))}; crop or bin it"
        )


def bounding_box(labels: Array) -> tuple[slice, ...]:
    """The smallest box around all that is not 0."""
    shadow = labels.max(axis=0)
    filled = (labels.reshape(len(labels), -1).max(axis=1), shadow.max(axis=1), shadow.max(axis=0))
    ends = [np.flatnonzero(line)[[0, -1]] for line in filled]
    return tuple(slice(int(first), int(last) + 1) for first, last in ends)
