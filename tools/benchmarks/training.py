"""Images per second of `segaug.training.train`, with ISDA and CutMix, beside a plain smp loop.

Both read the same 2048×1024 PNGs with as many workers, scale, pad, crop and flip them, and train
DeepLabV3+ with AdamW. The files are synthetic unless `--data` holds Cityscapes.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

import albumentations as A
import cv2
import numpy as np
import segmentation_models_pytorch as smp
import torch
import torch.nn.functional as F
from albumentations.pytorch import ToTensorV2
from timing import describe, print_header, print_row
from torch.utils.data import DataLoader, Dataset, RandomSampler

from segaug.config import load_config
from segaug.data import open_dataset
from segaug.data.scenes import draw_dataset
from segaug.devices import autocast, choose_device, choose_precision
from segaug.run import Run
from segaug.training import train

DEVICE = choose_device("auto")
ON_GPU = DEVICE.type == "cuda"
# smp takes no crop of 769. The warm-up outlasts the batches that the workers have made in advance.
CROP, BATCH, WORKERS, WARMUP, STEPS = (768, 8, 12, 30, 90) if ON_GPU else (384, 4, 0, 2, 10)


class PlainFiles(Dataset):
    def __init__(self, root):
        dataset = open_dataset(load_config(None, [f"data.root={root}"]).data)
        self.samples = dataset.split("train")
        self.train_ids = np.full(256, 255, np.uint8)
        self.train_ids[:34] = dataset.classes.encode(np.arange(34, dtype=np.uint8)[None], root)
        self.augment = A.Compose(
            [
                A.RandomScale((-0.5, 1.0), p=1),
                A.PadIfNeeded(CROP, CROP, fill_mask=255),
                A.RandomCrop(CROP, CROP),
                A.HorizontalFlip(),
                A.Normalize(),
                ToTensorV2(),
            ]
        )

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        cv2.setNumThreads(1)
        image = cv2.imread(str(self.samples[index].image), cv2.IMREAD_COLOR_RGB)
        mask = cv2.imread(str(self.samples[index].mask), cv2.IMREAD_GRAYSCALE)
        sample = self.augment(image=image, mask=mask)
        return sample["image"], torch.from_numpy(cv2.LUT(sample["mask"].numpy(), self.train_ids))


def plain(root, encoder, tuned):
    """`tuned` gives the loop our precision and memory format."""
    torch.backends.cudnn.benchmark = True
    layout = torch.channels_last if tuned else torch.contiguous_format
    precision = choose_precision("auto" if tuned else "float32", DEVICE)
    model = smp.DeepLabV3Plus(encoder, encoder_weights=None, classes=19)
    optimiser = torch.optim.AdamW(model.to(DEVICE, memory_format=layout).parameters())
    files = PlainFiles(root)
    sampler = RandomSampler(files, num_samples=STEPS * BATCH)
    loader = DataLoader(files, BATCH, sampler=sampler, num_workers=WORKERS, pin_memory=ON_GPU)
    for step, (images, masks) in enumerate(loader, 1):
        images = images.to(DEVICE, non_blocking=True).contiguous(memory_format=layout)
        with autocast(DEVICE, precision):
            logits = model(images)
            loss = F.cross_entropy(
                logits, masks.to(DEVICE, non_blocking=True).long(), ignore_index=255
            )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step == WARMUP:
            start = time.perf_counter()
        end = time.perf_counter()
    return (STEPS - WARMUP) * BATCH / (end - start)


def ours(root, encoder, *settings):
    with tempfile.TemporaryDirectory() as out:
        words = f"model.arch=deeplabv3plus model.encoder={encoder} model.pretrained=false "
        words += f"train.crop={CROP} train.batch_size={BATCH} train.workers={WORKERS} "
        words += f"train.steps={STEPS} mix.kind=cutmix"
        train(load_config(None, [*words.split(), f"data.root={root}", f"out={out}", *settings]))
        log = Run(Path(out)).log()
    return (STEPS - WARMUP) * BATCH / (log[-1]["seconds"] - log[WARMUP - 1]["seconds"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="in the Cityscapes layout; drawn if missing")
    parser.add_argument("--encoders", nargs="+", default=["resnet18", "resnet101"][: 1 + ON_GPU])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root, cache = arguments.data or Path(scratch, "data"), f"data.cache={scratch}/cache"
        if not root.exists():
            draw_dataset(root, train=24 if ON_GPU else 4, val=1, size=(1024, 2048))
        print(f"{describe(DEVICE)}, batch {BATCH}, crop {CROP}, {WORKERS} workers")
        print_header("Encoder", "Loop", "Images/s", "Ratio")
        for encoder in arguments.encoders:
            loops = {
                "plain": (plain, False),
                "plain, our precision and memory format": (plain, True),
                "segaug": (ours,),
                "segaug, `data.cache`": (ours, cache),
            }
            if ON_GPU:
                loops["segaug, `data.cache`, `train.compile`"] = ours, cache, "train.compile=true"
            speeds = []
            for name, (loop, *settings) in loops.items():
                speeds.append(loop(root, encoder, *settings))
                print_row(encoder, name, speeds[-1], f"{speeds[-1] / speeds[0]:.2f}×")


if __name__ == "__main__":
    main()
