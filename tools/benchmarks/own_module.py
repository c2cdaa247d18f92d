"""`segaug.train` with a module and Datasets of one's own, beside a plain loop in float32.

Both validate once. Ours also checks the data, augments, uses ISDA, saves, and writes a report.
"""

import io
from contextlib import redirect_stdout
from functools import partial

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, RandomSampler, TensorDataset

import segaug
from benchmarks.plain_model import CLASSES, build
from benchmarks.tables import Row
from benchmarks.timing import DEVICE, slow_milliseconds

# The images' side, and the steps.
CASES, BATCH = [(64, 100), (256, 25)], 8


def rows(scratch):
    for side, steps in CASES:
        data = blocks(32, side), blocks(8, side)
        settings = {"steps": steps, "crop": side, "batch_size": BATCH}
        ours = partial(
            segaug.train, data=data, model=build(), train=settings, out=scratch / str(side)
        )
        with redirect_stdout(io.StringIO()):
            times = slow_milliseconds(partial(plainly, *data, steps), ours, rounds=1)
        yield Row(f"`segaug.train`, {steps} steps of {BATCH} × {side}²", *times)


def blocks(count, side):
    masks = torch.randint(CLASSES, (count, 8, 8))
    masks = masks.repeat_interleave(side // 8, 1).repeat_interleave(side // 8, 2)
    return TensorDataset(torch.rand(CLASSES, 3)[masks].movedim(3, 1).contiguous(), masks)


def plainly(train, val, steps):
    model = build().train().to(DEVICE)
    optimiser = torch.optim.AdamW(model.parameters())
    for images, masks in DataLoader(
        train, BATCH, sampler=RandomSampler(train, True, steps * BATCH)
    ):
        optimiser.zero_grad()
        F.cross_entropy(model(images.to(DEVICE)), masks.to(DEVICE)).backward()
        optimiser.step()
    with torch.no_grad():
        for images, masks in DataLoader(val, BATCH):
            labels = model.eval()(images.to(DEVICE)).argmax(1).cpu()
            torch.bincount((CLASSES * masks + labels).flatten())
