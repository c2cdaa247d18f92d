"""`segaug score` beside the official Cityscapes scorer, whole command beside whole command.

Frames are synthetic, 2048×1024. The official scorer makes passes over the frame for each instance,
so frames are timed as drawn and with cars added.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from timing import print_header, print_row

from segaug.data.scenes import draw_dataset

DRAWN_FRAMES = 10
CAR = 26
# numpy 2.4 dropped a name that the scorer uses.
OFFICIAL = """
import numpy
numpy.in1d = numpy.isin
from cityscapesscripts.evaluation.evalPixelLevelSemanticLabeling import main
main()
"""


def write_frames(drawn: list[Path], root: Path, frames: int, added_cars: int) -> float:
    """Link a few frames under many names, and return their mean number of instances."""
    truth, results = root / "gtFine/val/ulm", root / "results"
    truth.mkdir(parents=True)
    results.mkdir()
    rng, counts = np.random.default_rng(0), []
    for first, path in enumerate(drawn):
        instances = np.array(Image.open(path))
        for number, (top, left) in enumerate(rng.integers((400, 0), (700, 1900), (added_cars, 2))):
            instances[top : top + 80, left : left + 140] = 1000 * CAR + 500 + number
        counts.append(np.count_nonzero(np.unique(instances) > 1000))
        labels = np.where(instances > 1000, instances // 1000, instances).astype(np.uint8)
        for folder, ending, mask in [
            (truth, "gtFine_instanceIds", instances),
            (truth, "gtFine_labelIds", labels),
            (results, "leftImg8bit", np.roll(labels, (5, 9), (0, 1))),
        ]:
            indices = range(first, frames, len(drawn))
            original, *copies = (folder / f"ulm_{it:06}_000019_{ending}.png" for it in indices)
            Image.fromarray(mask).save(original)
            for copy in copies:
                copy.hardlink_to(original)
    return float(np.mean(counts))


def seconds(*arguments: str, **environment: str) -> float:
    start = time.perf_counter()
    command = [sys.executable, *arguments]
    subprocess.run(command, env=os.environ | environment, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def compare(root: Path) -> tuple[float, float, str, str]:
    score = ["score", f"{root}/results", f"data.root={root}", "--json", f"{root}/ours.json"]
    rounds = [
        (seconds("-c", OFFICIAL, CITYSCAPES_DATASET=str(root)), seconds("-m", "segaug", *score))
        for _ in range(3)
    ]
    official, ours = np.median(rounds, axis=0)
    our = json.loads((root / "ours.json").read_text())
    their = json.loads(next(root.glob("evaluationResults/*.json")).read_text())
    difference = max(
        abs(our["miou"] - their["averageScoreClasses"]),
        abs(our["iiou"] - their["averageScoreInstClasses"]),
    )
    return official, ours, f"{official / ours:.2f}×", f"{difference:.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=100)
    frames = parser.parse_args().frames
    print(f"{frames} frames, {os.cpu_count()} cores")
    print_header("Instances a frame", "Official, s", "segaug, s", "Speed", "Scores differ by")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        draw_dataset(folder / "drawn", train=1, val=min(DRAWN_FRAMES, frames), size=(1024, 2048))
        drawn = sorted(folder.glob("drawn/gtFine/val/*/*_instanceIds.png"))
        for added_cars in (0, 12):
            root = folder / str(added_cars)
            print_row(write_frames(drawn, root, frames, added_cars), *compare(root))


if __name__ == "__main__":
    main()
