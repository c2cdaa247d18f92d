"""The memory of `segaug check` as the images grow, and of a loader worker as COCO objects do.

The data is one synthetic scene, linked many times. Linux only: memory is read from /proc.
"""

import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.copies import write_copies
from segaug.config import load_config
from segaug.data import open_dataset
from segaug.data.synthetic import draw_scene

SIZE = (96, 128)


def check_memory(root: Path) -> str:
    command = [sys.executable, "-m", "segaug", "check", f"data.root={root}"]
    scratch = {"SEGAUG_CACHE": f"{root}-cache", "TMPDIR": str(root.parent)}
    process = subprocess.Popen(command, env=os.environ | scratch, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("segaug check failed")
    return f"{usage.ru_maxrss / 1024:4.0f} MiB"


def worker_memory(images: Path, objects_per_image: int) -> str:
    """The memory that a worker does not share, after an epoch over 1,000 images."""
    # Imported late: a child's peak counts that of its parent, which torch would swell.
    from segaug.data.workers import in_workers
    from segaug.training.build import build_batches

    turn = np.linspace(0, 2 * np.pi, 40)
    outline = np.stack([40 + 9 * np.cos(turn), 40 + 9 * np.sin(turn)], 1).round(2).ravel().tolist()
    shapes = [{"image_id": n, "category_id": 1, "segmentation": [outline]} for n in range(1000)]
    content = {
        "images": [{"id": n, "file_name": f"{n}.png"} for n in range(1000)],
        "categories": [{"id": 1, "name": "disc"}],
        "annotations": shapes * objects_per_image,
    }
    file = images.parent / "coco.json"
    file.write_text(json.dumps(content))
    config = load_config(
        None, [f"data.images={images}", f"data.annotations={file}", "train.crop=64"]
    )
    make = build_batches(config, open_dataset(config.data))[0].make
    batches = in_workers(make, range(100), workers=1, pin_memory=False)
    for _ in range(100):
        next(batches)
    (worker,) = multiprocessing.active_children()
    private = re.findall(
        r"Private_Dirty: +(\d+)", Path(f"/proc/{worker.pid}/smaps_rollup").read_text()
    )
    batches.close()
    return f"file {file.stat().st_size / 2**20:3.0f} MiB, worker {int(private[0]) / 1024:3.0f} MiB"


def main() -> None:
    image, ids = draw_scene(SIZE, np.random.default_rng(0))
    with tempfile.TemporaryDirectory() as scratch:
        for count in (1000, 10_000):
            root = Path(scratch) / str(count)
            write_copies(root / "images", image, count)
            write_copies(root / "masks", (ids % 7).astype(np.uint8), count)
            print(f"check, {count:6,} images: {check_memory(root)}")
        for each in (1, 100):
            memory = worker_memory(Path(scratch) / "1000/images", each)
            print(f"COCO, {1000 * each:7,} objects: {memory}")


if __name__ == "__main__":
    main()
