"""Copy the leaves with ten training masks spoilt, to see whether `segaug review` finds them."""

import argparse
import shutil
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

COLOURS = np.uint8([[0, 0, 0], [0, 176, 0], [255, 0, 0]])
LEAF, LESION, VISIBLE_PIXELS = 1, 2, 100
FAULTS = [("shift", 5), ("shift", 12), *[("swap", [0, 2, 1])] * 3, ("swap", [1, 0, 2])]
FAULTS += [("erase", "largest"), ("erase", "any"), ("mispair", None), ("mispair", None)]


def read(path):
    rgb = np.array(Image.open(path).convert("RGB"))
    return LEAF * (rgb[..., 1] > 100) + LESION * (rgb[..., 0] > 100)


def spoil(labels, kind, how, rng, unused):
    """None, if there is no lesion to erase."""
    if kind == "shift":
        angle = rng.uniform(0, 2 * np.pi)
        return np.roll(labels, (round(how * np.sin(angle)), round(how * np.cos(angle))), (0, 1))
    if kind == "swap":
        return np.array(how)[labels]
    if kind == "mispair":
        return read(unused.pop(0))
    _, regions, statistics, _ = cv2.connectedComponentsWithStats(np.uint8(labels == LESION))
    areas = statistics[1:, cv2.CC_STAT_AREA]
    if not (visible := np.flatnonzero(areas >= VISIBLE_PIXELS)).size:
        return None
    erased = areas.argmax() if how == "largest" else rng.choice(visible)
    return np.where(regions == 1 + erased, LEAF, labels)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("leaves", type=Path)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--seed", type=int, default=2024)
    it = parser.parse_args()
    shutil.copytree(it.leaves, it.out, copy_function=shutil.copyfile)
    paths, rng = sorted((it.out / "masks/train").iterdir()), np.random.default_rng(it.seed)
    unused = [paths[index] for index in rng.permutation(len(paths))]
    for kind, how in FAULTS:
        while (spoilt := spoil(read(path := unused.pop()), kind, how, rng, unused)) is None:
            pass
        Image.fromarray(COLOURS[spoilt]).save(path)
        print(path.name, kind)


if __name__ == "__main__":
    main()
