"""A printed cylinder with two dense beads, scanned by Thomas Pellegrin (MIT)."""

from pathlib import Path

import numpy as np
import tifffile
from experiments import changed, xrayfeed
from PIL import Image
from scipy import ndimage

from xrayfeed.generator.models.model import ObjectModel

DISTANCES = "--source-object-mm", 308.7, "--source-detector-mm", 457.7
GEOMETRY = *DISTANCES, "--pixel-mm", 0.7406, "--axis", "horizontal"
# The axis and the distance that the beads' tracks give.
TRACKED_OFFSET_PIXELS, TRACKED_TILT_DEG, TRACKED_APART_MM = 2.45, 0.5, 20.1
BEAD_RADIUS_PIXELS, BORDER_PIXELS = 3, 10
BEADS = {
    "deformation.scale": [0.95, 1.05],
    "deformation.shear": [-0.05, 0.05],
    "object.mu_scale": [0.8, 1.25],
    "foreign_objects.host": "void",
    "foreign_objects.counts": [[0, 4]],
    "foreign_objects.scale": [0.8, 1.3],
    "noise.open_beam_count": [35000, 50000],
    "training": {
        "task": "segment",
        "network": "compact",
        "batch_size": 8,
        "learning_rate": 0.005,
        "validation_tuples": 96,
    },
}


def sharpness(path: Path) -> float:
    """The mean squared slope within slices, smoothed so that noise hardly counts."""
    volume = tifffile.imread(path)
    return float(np.square(ndimage.gaussian_gradient_magnitude(volume, (3, 1, 1))).mean())


def cylinder(data: Path, output: Path, steps: int) -> None:
    scan, vectors = data / "cylinder", output / "cylinder-vectors.txt"
    own, other = output / "cylinder.tif", output / "cylinder-tracked-axis.tif"
    axis = xrayfeed("reconstruct", scan, *GEOMETRY, "-o", own, "--vectors", vectors, "--force")
    tracked = "--axis-offset-pixels", TRACKED_OFFSET_PIXELS, "--axis-tilt-deg", TRACKED_TILT_DEG
    xrayfeed("reconstruct", scan, *GEOMETRY, *tracked, "-o", other, "--force")
    print(
        f"The axis is off by {axis['axis_offset_pixels']:.2f} pixels and "
        f"{axis['axis_tilt_deg']:.2f} degrees; "
        f"by the beads' tracks, {TRACKED_OFFSET_PIXELS} and {TRACKED_TILT_DEG}. "
        f"Its volume is {sharpness(own) / sharpness(other):.2f} times as sharp as theirs."
    )

    path = output / "cylinder.npz"
    kept = "--materials", "plastic,bead", "--method", "fruit"
    xrayfeed("model", scan, *GEOMETRY, *kept, "--defect", "bead", "-o", path, "--force")
    beads_mm = bead_centres_mm(ObjectModel.load(path))
    apart_mm = np.linalg.norm(beads_mm[0] - beads_mm[-1])
    print(f"{len(beads_mm)} beads, {apart_mm:.2f} mm apart; by their tracks, {TRACKED_APART_MM}.")

    recipe = changed(output / "cylinder.toml", BEADS, output / "beads.toml")
    if not ((run := output / f"beads-{steps}-steps") / "summary.json").exists():
        xrayfeed("train", recipe, "-o", run, "--steps", steps, "--workers", 0, "--force")
    true = masks(beads_mm, np.loadtxt(vectors), axis["shape"][0])
    tifffile.imwrite(output / "bead-masks.tif", true)
    (table := output / "beads.csv").write_text(f'file,mask\n"{scan.resolve()}",bead-masks.tif\n')
    score = xrayfeed("evaluate", run, table)
    xrayfeed("predict", run, scan, "-o", output / "beads-found", "--force")
    print(
        f"Both beads are found in {score['all_found_share']:.1%} of {score['tuples']} real views, "
        f"with {score['false_alarms_per_image']:.3f} false alarms a view; "
        f"{inner_alarms(output / 'beads-found', true):.3f} of them lie over {BORDER_PIXELS} pixels "
        "from the edge, where the collimator and the chuck are.",
        flush=True,
    )


def inner_alarms(predictions: Path, true: np.ndarray) -> float:
    inner, alarms = (slice(BORDER_PIXELS, -BORDER_PIXELS),) * 2, 0
    for path, mask in zip(sorted((predictions / "predicted-masks").iterdir()), true, strict=True):
        marks, _ = ndimage.label(np.array(Image.open(path)), np.ones((3, 3)))
        alarms += len(set(marks[inner].ravel()) - {0, *marks[mask > 0]})
    return alarms / len(true)


def bead_centres_mm(model: ObjectModel) -> np.ndarray:
    """(bead, x y z), from the centre of the scan's volume."""
    numbered, count = ndimage.label(model.labels == 2)
    places = np.array(ndimage.center_of_mass(numbered > 0, numbered, range(1, count + 1)))
    from_centre = places - (np.array(model.labels.shape) - 1) / 2
    return (from_centre * model.voxel_mm + model.centre_mm)[:, ::-1]


def masks(beads_mm: np.ndarray, vectors: np.ndarray, side: int) -> np.ndarray:
    """Model-labelled: a disc around where each view sees each reconstructed bead."""
    pixels = np.arange(side) - (side - 1) / 2
    drawn = np.zeros((len(vectors), side, side), np.uint8)
    for mask, (source, centre, u, v) in zip(drawn, vectors.reshape(-1, 4, 3), strict=True):
        for bead_mm in beads_mm:
            column, row, _ = np.linalg.solve(np.array([u, v, source - bead_mm]).T, source - centre)
            mask |= np.hypot(pixels - column, pixels[:, None] - row) <= BEAD_RADIUS_PIXELS
    return drawn
