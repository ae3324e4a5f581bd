"""gVXR, which draws triangles with OpenGL. Without a display, run under `xvfb-run`.

It gets xrayfeed's own surfaces of the body, one closed mesh for each material, and only turns them.
"""

import numpy as np

from bench.meters import Row, rate
from bench.projectors import Scene
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol.recipes.schema.radiographs import RadiographRecipe


def gvxr_rate(recipe: RadiographRecipe, seconds: float) -> Row:
    from gvxrPython3 import gvxr

    scene, library = Scene.of(recipe), TupleSource(recipe, "cpu").sampler.library
    (source_mm, detector_mm), scanner, body = scene.distances_mm, scene.scanner, library.bodies[0]
    gvxr.createWindow(0, False, "OPENGL")
    gvxr.setSourcePosition(0, -source_mm, 0, "mm")
    gvxr.usePointSource()
    gvxr.setMonoChromatic(60, "keV", 1)
    gvxr.setDetectorPosition(0, detector_mm - source_mm, 0, "mm")
    gvxr.setDetectorUpVector(0, 0, -1)
    gvxr.setDetectorNumberOfPixels(scanner.columns, scanner.rows)
    gvxr.setDetectorPixelSize(scanner.pixel_mm, scanner.pixel_mm, "mm")
    points_mm = library.vertices.T * body["voxel_mm"] + body["volume"]["corner_mm"]
    triangles = library.triangles[: body["mesh"]["triangles"][0]]
    inside, outside = np.divmod(triangles[:, 3], 256)
    for label in np.unique(inside):
        own = np.concatenate([triangles[inside == label, :3], triangles[outside == label, 2::-1]])
        gvxr.makeTriangularMesh(str(label), points_mm[own].ravel().tolist(), "mm")
        gvxr.addPolygonMeshAsInnerSurface(str(label))
        gvxr.setLinearAttenuationCoefficient(str(label), 10 * body["mu_per_mm"][label, 0], "cm-1")

    def project() -> None:
        gvxr.rotateScene(7, 0, 0, 1)
        gvxr.computeXRayImage(False)

    per_s, image = rate(project, 1, seconds), np.array(gvxr.getLastXRayImage())
    scene.check(float(np.log(image.max() / np.quantile(image, 0.01))))
    return {"tuples/s": per_s}
