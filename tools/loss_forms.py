"""What each form of the loss gains: a linear probe on DINOv2-S features, from few CamVid images.

A seed chooses the labelled images, the start and the batches, alike for every variant.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

import segaug
from benchmarks.tables import print_header, print_row
from segaug.training.differences import Outcome, summarise

ENCODER = "vit_small_patch14_reg4_dinov2.lvd142m"
SIZE = 364, 476  # CamVid's 360×480, in whole patches.
CLASSES = VOID = 11
LABEL_STRIDE = 4  # Finer than the patches, and a sixteenth of the work.
POOL, LABELLED, BATCH = 48, 4, 2
EXACT = {"update_every": 1, "max_pixels": None}


def on_features(**settings):
    return lambda probe, steps: segaug.ISDALoss.attach(probe, steps, ignore_index=VOID, **settings)


def on_logits(**settings):
    return lambda _, steps: segaug.ISDALoss.from_logits(
        CLASSES, steps, ignore_index=VOID, **settings
    )


VARIANTS = {
    "Cross-entropy": lambda *_: lambda *batch: segaug.cross_entropy(*batch, ignore_index=VOID),
    "From features, exact": on_features(**EXACT),
    "From features": on_features(),
    "From features, at most 512 pixels an update": on_features(max_pixels=1024),
    "From logits": on_logits(),
}


@torch.no_grad()
def encode(encoder, images, masks, count=None):
    """Features (N, A, h, w) and labels of `count` images, taken evenly from a folder."""
    paths = sorted(images.iterdir())
    config, features, labels = encoder.pretrained_cfg, [], []
    for path in paths[:: max(len(paths) // (count or len(paths)), 1)][:count]:
        pixels = np.array(Image.open(path).convert("RGB").resize(SIZE[::-1])) / 255
        image = torch.from_numpy((pixels - config["mean"]) / config["std"]).float().movedim(2, 0)
        features += encoder.forward_intermediates(
            image[None], 1, norm=True, intermediates_only=True
        )
        mask = torch.from_numpy(np.array(Image.open(masks / f"{path.stem}.png")))
        labels.append(mask[LABEL_STRIDE // 2 :: LABEL_STRIDE, LABEL_STRIDE // 2 :: LABEL_STRIDE])
    return torch.cat(features).contiguous(memory_format=torch.channels_last), torch.stack(labels)


def outcome(make_loss, seed, steps, pool, scored):
    start = time.process_time()
    torch.manual_seed(seed)
    features, labels = pool
    labelled = torch.randperm(len(labels))[:LABELLED]
    probe = nn.Conv2d(features.shape[1], CLASSES, 1)
    criterion = make_loss(probe, steps)
    optimiser = torch.optim.AdamW(probe.parameters(), lr=1e-2, fused=True)
    schedule = torch.optim.lr_scheduler.PolynomialLR(optimiser, steps)
    for batch in labelled[torch.rand(steps, LABELLED).argsort(1)[:, :BATCH]]:
        optimiser.zero_grad()
        criterion(probe(features[batch]), labels[batch]).backward()
        optimiser.step()
        schedule.step()
    seconds = time.process_time() - start

    matrix = segaug.ConfusionMatrix(CLASSES, ignore_index=VOID)
    with torch.no_grad():
        logits = F.interpolate(probe(scored[0]), scored[1].shape[1:], mode="bilinear")
    matrix.update(logits.argmax(1), scored[1])
    return Outcome(100 * matrix.miou(), {}, seconds)


def compare(pool, scored, seeds, steps):
    outcomes = {
        name: [outcome(make_loss, seed, steps, pool, scored) for seed in range(seeds)]
        for name, make_loss in VARIANTS.items()
    }
    _, exact, *cheaper = outcomes
    print_header("Loss", "mIoU", "Against cross-entropy", "Against the exact form", "CPU seconds")
    against_exact = summarise({name: outcomes[name] for name in (exact, *cheaper)})["variants"]
    for own, other in zip(summarise(outcomes)["variants"], [{}, *against_exact], strict=True):
        cells = f"{own['miou']:.2f}", difference(own), difference(other), f"{own['seconds']:.1f}"
        print_row(own["name"], *cells)


def difference(variant):
    if not variant.get("interval"):
        return ""
    return "{:+.2f} ({:+.2f} to {:+.2f})".format(variant["difference"], *variant["interval"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("camvid", type=Path, help="as images/<split> and masks/<split>")
    parser.add_argument("scored", type=Path, help="other CamVid images, as images/ and masks/")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--steps", type=int, default=400)
    arguments = parser.parse_args()
    camvid, scored = arguments.camvid, arguments.scored
    encoder = timm.create_model(ENCODER, pretrained=True, dynamic_img_size=True).eval()
    compare(
        encode(encoder, camvid / "images/train", camvid / "masks/train", POOL),
        encode(encoder, scored / "images", scored / "masks"),
        arguments.seeds,
        arguments.steps,
    )


if __name__ == "__main__":
    main()
