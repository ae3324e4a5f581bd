"""From a NumPy volume to detection limits and an ONNX file, with your own network and loss."""

import numpy as np
from torch import nn

import xrayfeed

z, y, x = np.indices((48, 48, 48)) - 23.5
volume = 0.02 * (x**2 + y**2 + (1.3 * z) ** 2 < 22**2)  # a synthetic product, in 1/mm
model = xrayfeed.build_model(volume, voxel_mm=1)
steel = {"shape": "sphere", "material": "Fe", "size_mm": [0.2, 2]}
scanner = {"source_object_mm": 400, "source_detector_mm": 600, "pixel_mm": 1.5}
recipe = {
    "object": {"models": [model], "kev": 60},
    "deformation": {"scale": [0.8, 1.0], "rotation_deg": [-30, 30]},
    "contaminants": {"counts": [0, [1, 3]], "kinds": [steel]},
    "scanner": scanner | {"rows": 48, "columns": 48},
    "noise": {"open_beam_count": 20_000},
    "training": {"task": "segment", "steps": 600, "learning_rate": 0.03},
}
network = nn.Sequential(nn.Conv2d(1, 8, 5, padding=2), nn.ReLU(), nn.Conv2d(8, 1, 3, padding=1))
run = xrayfeed.train(recipe, network=network, loss=nn.BCEWithLogitsLoss(), workers=0)
limits = xrayfeed.pod(run)
print(f"a90/95 is {limits.curves[0].a90_95_mm:.2f} mm; the curve is in {limits.path}")
print(xrayfeed.export(run).path)
