"""What the analyses share: a segmenter that learns the demo's scenes in a second or two."""

import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import segaug
from segaug.data.cityscapes import LABELS
from segaug.data.synthetic import draw_scene
from segaug.training.differences import Outcome

PICTURES = Path(__file__).parents[2] / "docs/pictures"
NAMES = ["road", "sidewalk", "building", "pole", "traffic sign"]
NAMES += ["vegetation", "terrain", "sky", "person", "car"]
# Written out, so that the pictures do not depend on the library's defaults.
SETTINGS = {"strength": "auto", "margin": 3.0, "covariance": "full", "memory": 50, "balance": 0}
SETTINGS |= {"update_every": 1}

Loss = Callable[[segaug.ISDALoss, Tensor, Tensor], Tensor]


@cache
def scenes(split: str) -> tuple[Tensor, Tensor]:
    """Images (N, 3, 64, 128) and masks (N, 16, 32). Training has few, so that it overfits."""
    count, seed = {"train": (8, 0), "val": (64, 1)}[split]
    drawn = [draw_scene((64, 128), np.random.default_rng([seed, k])) for k in range(count)]
    images, ids = (np.stack(part) for part in zip(*drawn, strict=True))
    ids = np.where(ids >= 1000, ids // 1000, ids)[:, 2::4, 2::4]
    labels = np.array([NAMES.index(it.name) if it.name in NAMES else 255 for it in LABELS])
    return torch.from_numpy(images).movedim(3, 1) / 64 - 2, torch.from_numpy(labels[ids])


def block(inputs: int, outputs: int, side: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, side, stride, (side - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def train(
    seed: int, steps: int, loss: Loss = segaug.ISDALoss.__call__, **settings: Any
) -> tuple[nn.Sequential, segaug.ISDALoss]:
    """One seed gives the same start and the same batches, whatever the loss."""
    torch.manual_seed(seed)
    model = nn.Sequential(
        block(3, 16, 4, 2), block(16, 32, 4, 2), block(32, 32), nn.Conv2d(32, len(NAMES), 1)
    )
    batches = torch.rand(steps, 8).argsort(1)[:, :2]
    criterion = segaug.ISDALoss.attach(model, steps, **SETTINGS | settings)
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-2, fused=True)
    schedule = torch.optim.lr_scheduler.PolynomialLR(optimiser, steps)
    images, masks = scenes("train")
    for batch in batches:
        optimiser.zero_grad()
        loss(criterion, model(images[batch]), masks[batch]).backward()
        optimiser.step()
        schedule.step()
    return model.eval(), criterion


def plain_loss(_: segaug.ISDALoss, logits: Tensor, masks: Tensor) -> Tensor:
    return segaug.cross_entropy(logits, masks)


def outcome(seed: int, steps: int, **options: Any) -> Outcome:
    """The validation mIoU of a run, and the CPU time of its training."""
    start = time.process_time()
    model, _ = train(seed, steps, **options)
    seconds = time.process_time() - start
    images, masks = scenes("val")
    matrix = segaug.ConfusionMatrix(len(NAMES))
    with torch.no_grad():
        matrix.update(model(images).argmax(1), masks)
    return Outcome(matrix.miou(), {}, seconds)
