"""A training loop as people write it with smp and albumentations. It imports nothing of ours.

Prints the milliseconds that a step takes after the warm-up.
"""

import argparse
import time
from pathlib import Path

import albumentations as A
import cv2
import numpy as np
import segmentation_models_pytorch as smp
import torch
import torch.nn.functional as F
from albumentations.pytorch import ToTensorV2
from torch.utils.data import DataLoader, Dataset, RandomSampler

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LABEL_IDS = [7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33]


class Cityscapes(Dataset):
    def __init__(self, root, crop):
        self.images = sorted(root.glob("leftImg8bit/train/*/*.png"))
        self.masks = sorted(root.glob("gtFine/train/*/*_labelIds.png"))
        self.train_ids = np.full(256, 255, np.uint8)
        self.train_ids[LABEL_IDS] = range(len(LABEL_IDS))
        self.augment = A.Compose(
            [
                A.RandomScale((-0.5, 1.0), p=1),
                A.PadIfNeeded(crop, crop, fill_mask=255),
                A.RandomCrop(crop, crop),
                A.HorizontalFlip(),
                A.Normalize(),
                ToTensorV2(),
            ]
        )

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        cv2.setNumThreads(1)
        image = cv2.imread(str(self.images[index]), cv2.IMREAD_COLOR_RGB)
        mask = cv2.imread(str(self.masks[index]), cv2.IMREAD_GRAYSCALE)
        sample = self.augment(image=image, mask=mask)
        return sample["image"], torch.from_numpy(cv2.LUT(sample["mask"].numpy(), self.train_ids))


def train(root, encoder, crop, batch, workers, warmup, steps, precision, channels_last):
    torch.backends.cudnn.benchmark = True
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = smp.DeepLabV3Plus(encoder, encoder_weights=None, classes=len(LABEL_IDS))
    optimiser = torch.optim.AdamW(model.to(DEVICE, memory_format=layout).parameters())
    files = Cityscapes(root, crop)
    sampler = RandomSampler(files, num_samples=steps * batch)
    loader = DataLoader(
        files, batch, sampler=sampler, num_workers=workers, pin_memory=DEVICE == "cuda"
    )
    ends = []
    for images, masks in loader:
        images = images.to(DEVICE, non_blocking=True).contiguous(memory_format=layout)
        masks = masks.to(DEVICE, non_blocking=True).long()
        with torch.autocast(DEVICE, precision and getattr(torch, precision), bool(precision)):
            loss = F.cross_entropy(model(images), masks, ignore_index=255)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        ends.append(time.perf_counter())
    return 1000 * (ends[-1] - ends[warmup - 1]) / (steps - warmup)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("encoder")
    for name in ("crop", "batch", "workers", "warmup", "steps"):
        parser.add_argument(name, type=int)
    parser.add_argument("--precision", choices=["bfloat16", "float16"])
    parser.add_argument("--channels-last", action="store_true")
    print(train(**vars(parser.parse_args())))
