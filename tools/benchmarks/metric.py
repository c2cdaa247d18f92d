"""`ConfusionMatrix.update` beside torchmetrics, with its validation off."""

from functools import partial

import torch
import torch.nn.functional as F
from torchmetrics.classification import MulticlassJaccardIndex

import segaug
from benchmarks.tables import Row
from benchmarks.timing import DEVICE, milliseconds

CASES = [(19, 64, 64), (19, 1024, 2048), (2, 1024, 2048), (150, 2160, 3840)]


def rows(scratch):
    for classes, height, width in CASES:
        patches = torch.randint(classes, (2, 1, height // 16, width // 16), device=DEVICE)
        prediction, labels = F.interpolate(patches.float(), (height, width)).long()
        labels[:, : height // 10] = 255
        peer = MulticlassJaccardIndex(classes, ignore_index=255, validate_args=False).to(DEVICE)
        metrics = peer, segaug.ConfusionMatrix(classes)
        times = milliseconds(*(partial(metric.update, prediction, labels) for metric in metrics))
        yield Row(f"`ConfusionMatrix`, {classes} classes, {width}×{height}", *times)
