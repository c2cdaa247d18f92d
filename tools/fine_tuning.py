"""Does fine-tuning a run beat starting from ImageNet? From CamVid by day to 8 images at dusk.

The first run learns the two daylight drives of the training split. The 8 images come from the first
half of the dusk drive, and the scores from its last quarter.
"""

import argparse
import csv
import subprocess
import sys
from pathlib import Path

DUSK = "0001TP"


def write_manifest(path, **splits):
    """Each image's mask lies under `masks` as it does under `images`. Returns the setting."""
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file)
        rows.writerow(["image", "mask", "split"])
        for split, images in splits.items():
            for image in images:
                before, _, after = image.as_posix().rpartition("/images/")
                rows.writerow([image, Path(before, "masks", after).with_suffix(".png"), split])
    return f"data.manifest={path}"


def segaug(*words):
    subprocess.run([sys.executable, "-m", "segaug", *words], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("camvid", type=Path, help="as images/<split> and masks/<split>")
    parser.add_argument("--out", type=Path, default=Path("runs/fine-tuning"))
    arguments = parser.parse_args()
    root, out = arguments.camvid.resolve(), arguments.out
    out.mkdir(parents=True, exist_ok=True)
    images = sorted((root / "images/train").iterdir())
    dusk = [image for image in images if image.name.startswith(DUSK)]
    few, scored = dusk[: len(dusk) // 2 : len(dusk) // 15][:8], dusk[-(len(dusk) // 4) :]

    day = write_manifest(out / "day.csv", train=sorted({*images} - {*dusk}), val=scored)
    segaug("train", "camvid-quick", day, f"out={out}/day")
    segaug(
        *("compare", "camvid-quick", write_manifest(out / "dusk.csv", train=few, val=scored)),
        *("train.steps=100", f"out={out}/dusk", "--seeds", "8", "--variant", "imagenet:"),
        *("--variant", f"fine-tuned: 'model.init={out}/day'"),
    )


if __name__ == "__main__":
    main()
