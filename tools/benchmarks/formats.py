"""`segaug check` on shapes and bands, beside scripts that only decode, draw and count."""

import json
from functools import partial

import numpy as np
import tifffile

from benchmarks.check import check
from benchmarks.copies import link_copies, write_copies
from benchmarks.tables import Row
from benchmarks.timing import python, slow_milliseconds
from segaug.data.synthetic import draw_scene

CASES = [(1000, 96, 128), (30, 1024, 2048)]
NAMES, POLYGONS, BANDS = ["cell", "debris"], 20, 8
SHAPES = """
import sys, json, pathlib, numpy as np
from PIL import Image, ImageDraw
root, pixels = pathlib.Path(sys.argv[1]), 0
for path in root.rglob("*.png"):
    mask = Image.new("L", Image.open(path).convert("RGB").size)
    if (file := path.with_suffix(".json")).exists():
        shapes = json.loads(file.read_text())["shapes"]
        shapes = [(it["label"] == "debris", np.ravel(it["points"])) for it in shapes]
    else:
        rows = np.loadtxt(root / "labels/train" / f"{path.stem}.txt")
        shapes = [(it[0], (it[1:].reshape(-1, 2) * mask.size).ravel()) for it in rows]
    for label, points in shapes:
        ImageDraw.Draw(mask).polygon(points.tolist(), int(label) + 1)
    pixels += np.bincount(np.ravel(mask), minlength=3)
"""
RANGES = """
import sys, pathlib, numpy as np, tifffile
from PIL import Image
root, samples = pathlib.Path(sys.argv[1]), []
for path in (root / "images").iterdir():
    samples.append(tifffile.imread(path)[::8, ::8].copy())
    np.unique(Image.open(root / "masks" / f"{path.stem}.png"), return_counts=True)
print(np.percentile(samples, [0.5, 99.5], axis=(0, 1, 2)))
"""


def rows(scratch):
    formats = {
        "labelme": (write_labelme, SHAPES),
        "YOLO": (write_yolo, SHAPES),
        f"TIFF of {BANDS} bands": (write_bands, RANGES),
    }
    for count, height, width in CASES:
        scene = draw_scene((height, width), np.random.default_rng(0))
        for name, (write, plain) in formats.items():
            write(root := scratch / f"{name} {count}", count, *scene)
            times = slow_milliseconds(python("-c", plain, root), partial(check, root), rounds=1)
            yield Row(f"`segaug check`, {name}, {count:,} of {width}×{height}", *times)


def outlines():
    """(POLYGONS, 12, 2) corners, as shares of the width and the height."""
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    centres = np.random.default_rng(0).uniform(0.1, 0.9, (POLYGONS, 1, 2))
    return centres + 0.08 * np.stack([np.cos(angles), np.sin(angles)], 1)


def write_labelme(root, count, image, _):
    write_copies(root, image, count)
    height, width, _ = image.shape
    shapes = [
        {"label": NAMES[n % 2], "points": points.tolist(), "shape_type": "polygon"}
        for n, points in enumerate(outlines() * (width, height))
    ]
    for n in range(count):
        facts = {"imagePath": f"{n}.png", "imageHeight": height, "imageWidth": width}
        (root / f"{n}.json").write_text(json.dumps({"shapes": shapes} | facts))


def write_yolo(root, count, image, _):
    write_copies(root / "images/train", image, count)
    (root / "data.yaml").write_text(f"train: images/train\nnames: {NAMES}\n")
    (first := root / "labels/train/0.txt").parent.mkdir(parents=True)
    np.savetxt(first, np.c_[np.arange(POLYGONS) % 2, outlines().reshape(POLYGONS, -1)], "%g")
    link_copies(first, count)


def write_bands(root, count, image, ids):
    write_copies(root / "masks", (ids % 7).astype(np.uint8), count)
    (first := root / "images/0.tif").parent.mkdir()
    bands = 16 * image[..., np.arange(BANDS) % 3].astype(np.uint16)
    tifffile.imwrite(first, bands, photometric="minisblack", planarconfig="contig")
    link_copies(first, count)
