"""Time the loader beside the usual albumentations chain, on one core.

Synthetic 2048×1024 PNGs become 769 crops. Times are this process's CPU time.
"""

import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

import albumentations
import cv2
import numpy as np
import torch
from PIL import Image

from segaug.config import load_config, override
from segaug.data import Dataset, open_dataset
from segaug.data.loader import training_batches
from segaug.data.scenes import draw_dataset

CROP, SCALES, BATCH, ROUNDS = 769, (0.5, 2.0), 8, 10


def usual_batches(dataset: Dataset) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    chain = albumentations.Compose(
        [
            albumentations.RandomScale((SCALES[0] - 1, SCALES[1] - 1), p=1),
            albumentations.PadIfNeeded(CROP, CROP, fill_mask=255),
            albumentations.RandomCrop(CROP, CROP),
            albumentations.HorizontalFlip(),
        ],
        seed=0,
    )
    while True:
        crops = []
        for sample in dataset.split("train"):
            image = cv2.cvtColor(cv2.imread(str(sample.image)), cv2.COLOR_BGR2RGB)
            crops.append(chain(image=image, mask=np.array(Image.open(sample.required_mask()))))
        images, masks = (np.stack([crop[key] for crop in crops]) for key in ("image", "mask"))
        yield torch.from_numpy(images), torch.from_numpy(masks)


def main() -> None:
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch) / "data"
        draw_dataset(root, train=BATCH, val=1, size=(1024, 2048))
        settings = [f"train.crop={CROP}", f"train.batch_size={BATCH}", f"train.scale={[*SCALES]}"]
        config = load_config(None, [f"data.root={root}", *settings])
        dataset = open_dataset(config.data)
        cached = override(config, [f"data.cache={scratch}/cache"])
        loaders = {
            "albumentations": usual_batches(dataset),
            "segaug": training_batches(dataset, config),
            "segaug, data.cache": training_batches(dataset, cached),
        }
        seconds: dict[str, list[float]] = {name: [] for name in loaders}
        for _ in range(ROUNDS + 1):  # In turns, so that a busy moment slows all alike.
            for name, loader in loaders.items():
                start = time.process_time()
                next(loader)
                seconds[name].append(time.process_time() - start)
    # The first round fills the cache.
    each = {name: statistics.mean(times[1:]) / BATCH for name, times in seconds.items()}
    for name, time_ in each.items():
        print(f"{name:20} {1000 * time_:6.1f} ms a sample  {each['albumentations'] / time_:5.2f}×")


if __name__ == "__main__":
    main()
