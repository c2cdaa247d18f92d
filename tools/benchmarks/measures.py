"""`segaug score` with every measure and the interval, beside a numpy script that gives the same."""

import numpy as np
from PIL import Image

from benchmarks import plain_scores
from benchmarks.tables import Row
from benchmarks.timing import command, python, slow_milliseconds

# Images, (height, width), and classes.
CASES = [(50, (64, 64), 3), (10_000, (64, 64), 19), (2000, (96, 128), 1000), (50, (1024, 2048), 19)]
DRAWN = 50


def rows(scratch):
    for index, (count, size, classes) in enumerate(CASES):
        folder = scratch / str(index)
        write_masks(folder, count, size, classes)
        data = f"data.root={folder}/data", f"data.classes={classes}"
        times = slow_milliseconds(
            python("-P", plain_scores.__file__, folder, str(classes)),
            command("score", folder / "predictions", *data, "--json", folder / "scores.json"),
            rounds=1 if count > 1000 else 3,
        )
        yield Row(f"`segaug score`, {count:,} of {size[1]}×{size[0]}, {classes:,} classes", *times)


def write_masks(folder, count, size, classes):
    """Masks of 16 blocks, and predictions that are shifted. A few are linked under many names."""
    rng = np.random.default_rng(0)
    places = [folder / it for it in ("data/val/images", "data/val/masks", "predictions")]
    for place in places:
        place.mkdir(parents=True)
    for first in range(DRAWN):
        blocks = rng.integers(classes, size=(4, 4), dtype=np.uint8 if classes < 255 else np.uint16)
        mask = blocks.repeat(size[0] // 4, 0).repeat(size[1] // 4, 1)
        shifted = np.roll(mask, rng.integers(size[0] // 16, size=2), (0, 1))
        for place, pixels in zip(places, (mask.astype(np.uint8), mask, shifted), strict=True):
            Image.fromarray(pixels).save(original := place / f"{first}.png", compress_level=1)
            for number in range(first + DRAWN, count, DRAWN):
                (place / f"{number}.png").hardlink_to(original)
