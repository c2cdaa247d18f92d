"""The mixers beside torchvision's or, where it has none, a loop over the images."""

from functools import partial

import torch
import torch.nn.functional as F
from torchvision.transforms import v2

import segaug
from benchmarks.tables import Row
from benchmarks.timing import DEVICE, milliseconds


def rows(scratch):
    for batch, height, width in ((8, 32, 32), (64, 224, 224), (2, 2160, 3840)):
        images = torch.rand(batch, 3, height, width, device=DEVICE)
        labels = torch.randint(10, (batch,), device=DEVICE)
        patches = torch.randint(10, (batch, 1, 8, 8), device=DEVICE).float()
        masks = F.interpolate(patches, (height, width))[:, 0].long()
        for mixer, peer, targets in (
            (segaug.CutMix, v2.CutMix(num_classes=10), labels),
            (segaug.Mixup, v2.MixUp(num_classes=10), labels),
            (segaug.Cutout, v2.RandomErasing(p=1), labels),
            (segaug.ClassMix, plain_classmix, masks),
        ):
            calls = (partial(mix, images, targets) for mix in (peer, mixer(p=1, num_classes=10)))
            yield Row(f"`{mixer.__name__}`, {batch} × {width}×{height}", *milliseconds(*calls))


def plain_classmix(images, masks):
    regions = []
    for donor in masks.roll(1, 0):
        classes = donor.unique()
        chosen = classes[torch.randperm(len(classes))[: (len(classes) + 1) // 2]]
        regions.append(torch.isin(donor, chosen))
    pasted = torch.stack(regions)
    return images.roll(1, 0).where(pasted[:, None], images), masks.roll(1, 0).where(pasted, masks)
