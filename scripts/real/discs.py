"""Acrylic discs with holes, from the Helsinki Tomography Challenge 2022 (CC BY 4.0)."""

from pathlib import Path

import numpy as np
from experiments import changed, xrayfeed
from PIL import Image

from xrayfeed.generator.models.model import ObjectModel

GEOMETRY = "--source-object-mm", 410.66, "--source-detector-mm", 553.74, "--pixel-mm", 0.2
VOID_FRACTIONS = {"solid_disc": 0, "ta": 0.172, "tb": 0.420, "tc": 0.148, "td": 0.101}
HOLES = {
    "object.mu_scale": [0.98, 1.02],
    "object.hardening_scale": [0.7, 1.3],
    "deformation": {"scale": [0.99, 1.01], "translation_mm": [-2, 2]},
    "region_removal": None,
    "foreign_objects": {
        "material": "void",
        "host": "body",
        "counts": [[0, 20]],
        "scale": [0.4, 2.2],
        "shear": [-0.3, 0.3],
        "rotation_deg": [-180, 180],
        "gap_mm": 0,
        "margin_mm": 2,
    },
    "training.task": "regress",
    "training.learning_rate": 0.004,
}


def sinogram(data: Path, disc: str) -> Path:
    return data / "discs" / f"{disc}_sinogram.tif"


def models(data: Path, output: Path) -> None:
    print("disc         IoU    void fraction  relative L2  noise ratio")
    for disc in VOID_FRACTIONS:
        path, scan = output / f"{disc}.npz", sinogram(data, disc)
        xrayfeed("model", scan, *GEOMETRY, "-o", path, "--force")
        picture = output / f"{disc}-compared.png"
        found = xrayfeed("compare", path, scan, *GEOMETRY, "-o", picture, "--force")
        model = ObjectModel.load(path)
        published = np.array(Image.open(data / "discs" / f"{disc}_mask.png")) > 0
        ours = on_published_grid(model, len(published))
        iou = (ours & published).sum() / (ours | published).sum()
        voids = 1 - model.volumes_mm3()[0] / sum(model.volumes_mm3())
        print(
            f"{disc:12} {iou:.4f} {voids:13.3f} {found['relative_l2']:12.2%} "
            f"{found['noise_ratio']:12.2f}",
            flush=True,
        )


def on_published_grid(model: ObjectModel, side: int) -> np.ndarray:
    """That grid has the same pixel and centre, and its y points up."""
    solid, grid = model.labels[0] == 1, np.zeros((side, side), bool)
    centre = np.divide(model.centre_mm, model.voxel_mm)[1:]
    top, left = np.round(centre + (side - np.array(solid.shape)) / 2).astype(int)
    grid[top : top + solid.shape[0], left : left + solid.shape[1]] = solid
    return grid[::-1]


def fractions(data: Path, output: Path, seeds: int, steps: int) -> None:
    xrayfeed("model", sinogram(data, "ta"), *GEOMETRY, "-o", output / "ta.npz", "--force")
    recipe = changed(output / "ta.toml", HOLES, output / "holes.toml")

    def table(name: str, discs: list[str]) -> Path:
        rows = (f'"{sinogram(data, disc).resolve()}",{VOID_FRACTIONS[disc]}' for disc in discs)
        (path := output / f"{name}.csv").write_text("\n".join(["file,defect_fraction", *rows]))
        return path

    def trained(name: str, seed: int, *data_options: object) -> Path:
        if not ((run := output / f"{name}-{steps}-steps-seed-{seed}") / "summary.json").exists():
            settings = "--steps", steps, "--seed", seed, "--force"
            xrayfeed("train", recipe, "-o", run, *settings, *data_options)
        return run

    tested = [disc for disc in VOID_FRACTIONS if disc != "ta"]
    errors = np.zeros((2, len(tested), seeds))
    for seed in range(seeds):
        generated = trained("generated", seed, "--workers", 0)
        for number, disc in enumerate(tested):
            others = table(f"without-{disc}", [each for each in VOID_FRACTIONS if each != disc])
            for kind, run in enumerate(
                (generated, trained(others.stem, seed, "--real", others, "--level-air"))
            ):
                score = xrayfeed("evaluate", run, table(disc, [disc]), "--level-air")
                errors[kind, number, seed] = score["mean_absolute_error"]
    print(f"Void fraction from single real views: mean error and its spread over {seeds} seeds")
    print("disc         generated from ta   real views of the others")
    rows = [*zip(tested, errors.swapaxes(0, 1), strict=True), ("all four", errors.mean(axis=1))]
    for name, pair in rows:
        print(f"{name:12}", *(f"{each.mean():.4f} +- {each.std():.4f}   " for each in pair))
