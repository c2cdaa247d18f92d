"""Class activation maps on a mixed image, for classifiers trained with each way of mixing."""

from pathlib import Path

import torch
import torch.nn.functional as F
import typer
from torch import Tensor, nn

import segaug
from examples.shapes import NAMES, draw_shapes
from segaug.mixing import Mixer
from segaug.mixing.draws import Draw
from segaug.report.drawing import figure, save_png
from tools.analyses.toy import PICTURES, block

CLASSES, SIDE = len(NAMES) - 1, 32
METHODS = segaug.Mixup, segaug.Cutout, segaug.CutMix


def train(mix: Mixer, seed: int, steps: int) -> nn.Module:
    """A network whose output (N, C, h, w) is the activation maps, and their mean the logits."""
    torch.manual_seed(seed)
    model = nn.Sequential(block(3, 16, 4, 2), block(16, 32, 4, 2), nn.Conv2d(32, CLASSES, 1))
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.PolynomialLR(optimiser, steps)
    for _ in range(steps):
        images, masks = draw_shapes(32, shapes=1)
        images, labels = mix(images, masks.amax((1, 2)) - 1)
        optimiser.zero_grad()
        F.cross_entropy(model(images).mean((2, 3)), labels).backward()
        optimiser.step()
        schedule.step()
    return model.eval().requires_grad_(False)


def mixed_pair(mix: Mixer) -> Tensor:
    """A disc on the left, mixed half and half with a square on the right: (1, 3, H, W)."""
    torch.manual_seed(0)
    images, masks = draw_shapes(500, shapes=1)
    right = torch.arange(SIDE) >= SIDE // 2
    pair = [
        ((masks == label) & side).sum((1, 2)).argmax() for label, side in ((1, ~right), (2, right))
    ]
    draw = Draw(torch.tensor([1, 0]), right.expand(2, SIDE, SIDE), torch.full((2,), 0.5))
    return mix.apply(images[pair,], torch.eye(2), draw)[0][:1]


def main(steps: int = 400, seeds: int = 3, out: Path = PICTURES) -> None:
    with figure((6.2, 6)) as plot:
        grid = plot.subplots(3, 3, subplot_kw={"xticks": [], "yticks": [], "frame_on": False})
        for column, method in zip(grid.T, METHODS, strict=True):
            mix = method(p=0.5, num_classes=CLASSES)
            image = mixed_pair(mix)
            maps = torch.cat([train(mix, seed, steps)(image) for seed in range(seeds)])
            chances = maps.mean((2, 3)).softmax(1)
            print(
                method.__name__,
                "disc, square, diamond:",
                chances.double().numpy().round(2).tolist(),
            )

            # Only differences between classes mean anything to a softmax.
            evidence = maps[0] - maps[0].mean(0)
            reach = evidence.abs().max().item()
            column[0].imshow((0.5 + image[0].movedim(0, 2) / 3).clamp(0, 1).numpy())
            column[0].set_title(method.__name__)
            for axes, values, chance in zip(column[1:], evidence, chances[0], strict=False):
                axes.imshow(
                    values.numpy(), "RdBu_r", vmin=-reach, vmax=reach, interpolation="bicubic"
                )
                axes.set_xlabel(f"probability {chance:.2f}")
        for axes, name in zip(grid[:, 0], ("synthetic input", "disc", "square"), strict=True):
            axes.set_ylabel(name)
        save_png(plot, out / "activations.png", dpi=90)


if __name__ == "__main__":
    typer.run(main)
