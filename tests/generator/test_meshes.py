import numpy as np
import pytest
import trimesh

from support.lines import block, with_one
from support.reference import rays
from support.shapes import relative_l2
from xrayfeed.generator.models.meshes import mesh_model
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.recipes.schema.sources import ModelSource
from xrayfeed.trainer import TupleStream

RING = trimesh.creation.annulus(6, 10, 5, sections=128)


def model_of(mesh, kind="stl", **source):
    data = mesh if isinstance(mesh, bytes) else mesh.export(file_type=kind)
    data = data.encode() if isinstance(data, str) else data
    return mesh_model(data, ModelSource(file="a.stl", **source), 2**19, "the mesh")


def joined(*meshes):
    return trimesh.util.concatenate(meshes)


def flipped(mesh, every=1):
    faces = mesh.faces.copy()
    faces[::every] = faces[::every, ::-1]
    return trimesh.Trimesh(mesh.vertices, faces, process=False)


@pytest.mark.parametrize("kind", ["stl", "stl_ascii"])
def test_a_mesh_keeps_its_volume_and_axes(kind):
    model = model_of(RING, kind)
    assert model.volumes_mm3()[0] == pytest.approx(RING.volume, rel=0.005)
    assert np.multiply(model.labels.shape, model.voxel_mm) == pytest.approx([5, 20, 20])
    inches = model_of(RING, kind, unit_mm=25.4, voxel_mm=5)
    assert inches.volumes_mm3()[0] == pytest.approx(RING.volume * 25.4**3, rel=0.005)


def test_cavities_overlaps_and_turned_triangles_are_read_rightly():
    box, small = trimesh.creation.box((10, 10, 10)), trimesh.creation.box((5, 5, 5))
    beside = box.copy().apply_translation((5, 0, 0))
    for mesh, volume_mm3 in (
        (joined(box, flipped(small)), 875),
        (joined(box, beside), 1500),
        (flipped(box), 1000),
        (flipped(RING, 3), RING.volume),
    ):
        assert model_of(mesh, voxel_mm=0.125).volumes_mm3()[0] == pytest.approx(
            volume_mm3, rel=0.003
        )


@pytest.mark.parametrize(
    ("mesh", "source", "message"),
    [
        (b"", {}, "not an STL mesh"),
        (b"solid x\nfacet normal", {}, "not an STL mesh"),
        (RING.export(file_type="stl")[:-30], {}, "not an STL mesh"),
        (
            trimesh.Trimesh(RING.vertices, RING.faces[: len(RING.faces) // 3]),
            {},
            "does not enclose",
        ),
        (trimesh.Trimesh(np.eye(3) * [1, 1, 0], [[0, 1, 2]]), {}, "is flat"),
        (RING, {"voxel_mm": 1e-4}, "too fine for a mesh of 20 mm"),
    ],
    ids=range(6),
)
def test_an_unusable_mesh_is_refused(mesh, source, message):
    with pytest.raises(InputError, match=message):
        model_of(mesh, **source)


def test_a_product_and_a_contaminant_from_meshes_reach_a_service(service, recipe_of, tmp_path):
    trimesh.creation.box((30, 12, 20)).export(tmp_path / "Part.STL", "stl")
    RING.export(tmp_path / "washer.stl")
    changes = with_one(shape=None, model=str(tmp_path / "washer.stl"), size_mm=4)
    changes["object.models"] = [{"file": str(tmp_path / "Part.STL"), "voxel_mm": 0.5}]
    with pytest.raises(InputError, match="no attenuation of its own"):
        TupleSource(recipe := recipe_of(block(), 1, changes | {"scanner.pixel_mm": 1.2}))
    recipe = load_recipe(recipe, {"object.materials": {"solid": "Al"}})
    # A run's copy of the recipe, with its meshes beside it, is the same job.
    Job.load(recipe).save(tmp_path / "run" / "recipe.toml")
    assert Job.load(tmp_path / "run" / "recipe.toml") == Job.load(recipe)
    with TupleStream(recipe, 8, endpoints=[service.endpoint]) as stream:
        batch = next(iter(stream))
    # Aluminium has 0.0994 per mm at 50 keV.
    assert batch["image"][:, 0, 32, 32].median() == pytest.approx(12 * 0.0994, rel=0.002)
    assert batch["defect_fraction"].numpy() == pytest.approx(RING.volume / 125 / 7200, rel=0.05)


def image_of(recipe_of, source, mu_per_mm, device="cpu"):
    changes = {"object.models": [source], "object.mu_per_mm": mu_per_mm, "scanner.pixel_mm": 1}
    recipe = recipe_of(block(), 1, changes | {"scanner.angle_deg": 28, "scanner.tilt_deg": -17})
    return TupleSource(recipe, device).generate(0, 0, 1)["image"][0, 0], recipe.scanner


def convex_chords_mm(mesh, scanner):
    """And how steeply each ray meets the faces through which it passes."""
    source, directions = rays(scanner)
    slopes = directions @ mesh.face_normals.T
    distances = ((mesh.triangles[:, 0] - source) * mesh.face_normals).sum(axis=1) / slopes
    entries, exits = np.where(slopes < 0, distances, -1e9), np.where(slopes > 0, distances, 1e9)
    ends = np.stack([entries.argmax(axis=-1), exits.argmin(axis=-1)], axis=-1)
    cosines = np.abs(np.take_along_axis(slopes, ends, -1)).min(axis=-1)
    return (exits.min(axis=-1) - entries.max(axis=-1)).clip(0), cosines


@pytest.mark.parametrize("kind", ["stl", "obj", "ply", "3mf"])
def test_a_mesh_has_the_chords_of_its_own_triangles(recipe_of, tmp_path, device, kind):
    mesh = trimesh.convex.convex_hull(np.random.default_rng(0).uniform(-12, 12, (30, 3)))
    mesh.apply_translation(-mesh.bounds.mean(axis=0)).export(path := tmp_path / f"part.{kind}")
    image, scanner = image_of(recipe_of, str(path), {"solid": 0.01}, device)
    chords_mm, cosines = convex_chords_mm(mesh, scanner)
    assert relative_l2(image / 0.01, chords_mm) < 1e-4
    assert np.abs(image / 0.01 - chords_mm)[cosines > 0.3].max() < 1e-4 * chords_mm.max()


@pytest.mark.parametrize("way", ["hollow shell", "solid shell", "one file"])
def test_an_assembly_has_a_material_for_each_mesh(recipe_of, tmp_path, way):
    outer, core = trimesh.creation.box((20, 18, 16)), trimesh.creation.icosphere(1, 6)
    meshes = {
        "shell": outer if way == "solid shell" else joined(outer, flipped(core)),
        "core": core,
    }
    if way == "one file":
        trimesh.Scene(meshes).export(source := str(tmp_path / "both.3mf"))
    else:
        source = {"parts": {name: str(tmp_path / f"{name}.stl") for name in meshes}}
        for name, mesh in meshes.items():
            mesh.export(source["parts"][name])
    image, scanner = image_of(recipe_of, source, {"shell": 0.01, "core": 0.05})
    expected = (
        0.01 * convex_chords_mm(outer, scanner)[0] + 0.04 * convex_chords_mm(core, scanner)[0]
    )
    assert relative_l2(image, expected) < 1e-4
    job = Job.load(recipe_of(block(), 1, {"object.models": [source]}))
    job.save(tmp_path / "run" / "recipe.toml")
    assert Job.load(tmp_path / "run" / "recipe.toml") == job
