"""From a 2048×1024 PNG to a 769 crop on one core, beside the usual albumentations chain."""

import statistics
from functools import partial
from itertools import count

import albumentations
import cv2
import numpy as np
import torch
from PIL import Image

from benchmarks.tables import Row
from benchmarks.timing import once
from segaug.config import load_config, override
from segaug.data import open_dataset
from segaug.data.synthetic import draw_dataset
from segaug.training.build import build_batches

CROP, SCALES, BATCH, ROUNDS = 769, (0.5, 2.0), 8, 10


def usual_batches(dataset):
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


def rows(scratch):
    draw_dataset(scratch / "data", train=BATCH, val=1, size=(1024, 2048))
    settings = [f"train.crop={CROP}", f"train.batch_size={BATCH}", f"train.scale={[*SCALES]}"]
    config = load_config(None, [f"data.root={scratch}/data", *settings])
    dataset = open_dataset(config.data)
    cached = override(config, [f"data.cache={scratch}/cache"])
    streams = [map(build_batches(it, dataset)[0].make, count()) for it in (config, cached)]
    loaders = usual_batches(dataset), *streams

    cv2.setNumThreads(1)
    rounds = [[once(partial(next, loader)) for loader in loaders] for _ in range(ROUNDS + 1)]
    # The first round fills the cache. Means, because a sample's cost depends on its scale.
    usual, *ours = (statistics.mean(times) / BATCH for times in zip(*rounds[1:], strict=True))
    yield Row("Loading a sample", usual, ours[0])
    yield Row("Loading a sample, with `data.cache`", usual, ours[1])
