"""`segaug score` beside the official Cityscapes scorer, on 100 frames of 2048×1024.

That scorer passes over a frame once for each instance, so there are sparse frames and busy ones.
"""

import json
import os

import numpy as np
from PIL import Image

from benchmarks.tables import Row
from benchmarks.timing import command, python, slow_milliseconds
from segaug.data.synthetic import draw_dataset

FRAMES, DRAWN_FRAMES = 100, 10
CAR = 26
# numpy 2.4 dropped a name that the scorer uses.
OFFICIAL = """
import numpy
numpy.in1d = numpy.isin
from cityscapesscripts.evaluation.evalPixelLevelSemanticLabeling import main
main()
"""


def write_frames(drawn, root, added_cars):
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
            indices = range(first, FRAMES, len(drawn))
            original, *copies = (folder / f"ulm_{it:06}_000019_{ending}.png" for it in indices)
            Image.fromarray(mask).save(original)
            for copy in copies:
                copy.hardlink_to(original)
    return float(np.mean(counts))


def compare(name, root):
    times = slow_milliseconds(
        python("-c", OFFICIAL, env=os.environ | {"CITYSCAPES_DATASET": str(root)}),
        command("score", root / "results", f"data.root={root}", "--json", root / "ours.json"),
    )
    our = json.loads((root / "ours.json").read_text())
    their = json.loads(next(root.glob("evaluationResults/*.json")).read_text())
    difference = max(
        abs(our["miou"] - their["averageScoreClasses"]),
        abs(our["iiou"] - their["averageScoreInstClasses"]),
    )
    return Row(name, *times, f"the scores differ by {difference:.0e}")


def rows(scratch):
    draw_dataset(scratch / "drawn", train=1, val=DRAWN_FRAMES, size=(1024, 2048))
    drawn = sorted(scratch.glob("drawn/gtFine/val/*/*_instanceIds.png"))
    for added_cars in (0, 12):
        root = scratch / str(added_cars)
        instances = write_frames(drawn, root, added_cars)
        yield compare(f"`segaug score`, {instances:.0f} instances a frame", root)
