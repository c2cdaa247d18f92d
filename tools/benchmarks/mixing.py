"""Mixing, the confusion matrix and start-up, each beside what one would use instead."""

import subprocess
import sys
from functools import partial

import torch
import torch.nn.functional as F
from timing import describe, milliseconds, print_header, print_row
from torchmetrics.classification import MulticlassJaccardIndex
from torchvision.transforms import v2

import segaug

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def compare(name, peer_name, peer, ours):
    times = milliseconds([peer, ours], DEVICE, seconds=0.5)
    print_row(name, peer_name, *times, f"{times[0] / times[1]:.2f}×")


def mixing():
    for batch, height, width in ((8, 32, 32), (64, 224, 224), (2, 2160, 3840)):
        images = torch.rand(batch, 3, height, width, device=DEVICE)
        labels = torch.randint(10, (batch,), device=DEVICE)
        for ours, peer in ((segaug.CutMix, v2.CutMix), (segaug.Mixup, v2.MixUp)):
            compare(
                f"`{ours.__name__}`, {batch} × {width}×{height}",
                "torchvision",
                partial(peer(num_classes=10), images, labels),
                partial(ours(p=1, num_classes=10), images, labels),
            )


def confusion():
    for classes, size in (
        (19, (1024, 2048)),
        (2, (1024, 2048)),
        (150, (2160, 3840)),
        (19, (64, 64)),
    ):
        patches = torch.randint(classes, (2, 1, size[0] // 16, size[1] // 16), device=DEVICE)
        prediction, labels = F.interpolate(patches.float(), size).long()
        labels[:, : size[0] // 10] = 255
        peer = MulticlassJaccardIndex(classes, ignore_index=255, validate_args=False).to(DEVICE)
        compare(
            f"`ConfusionMatrix`, {classes} classes, {size[1]}×{size[0]}",
            "torchmetrics",
            partial(peer.update, prediction, labels),
            partial(segaug.ConfusionMatrix(classes).update, prediction, labels),
        )


def start_up():
    def python(*words):
        return partial(subprocess.run, [sys.executable, *words], capture_output=True)

    for name, words in {
        "`from segaug import ISDALoss, CutMix`": ["-c", "from segaug import ISDALoss, CutMix"],
        "`segaug --help`": ["-m", "segaug", "--help"],
        "A config error": ["-m", "segaug", "train", "train.stpes=1"],
    }.items():
        compare(name, "`import torch`", python("-c", "import torch"), python(*words))


if __name__ == "__main__":
    print(describe(DEVICE))
    print_header("Case", "Peer", "Peer, ms", "Ours, ms", "Ratio")
    mixing()
    confusion()
    if DEVICE.type == "cpu":
        start_up()
