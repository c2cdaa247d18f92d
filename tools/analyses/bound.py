"""How far ISDA's bound lies above the sampled loss, over a training run."""

from pathlib import Path

import numpy as np
import torch
import typer
from torch import Tensor

import segaug
from segaug.report.drawing import BLUE, GREY, RED, figure, save_png
from tools.analyses import toy

SAMPLES = 1000
LINES = {"the bound": BLUE, f"sampled, M = {SAMPLES:,}": RED, "cross-entropy": GREY}


def main(steps: int = 400, every: int = 10, out: Path = toy.PICTURES) -> None:
    records = []

    def watched(criterion: segaug.ISDALoss, logits: Tensor, masks: Tensor) -> Tensor:
        bound = criterion(logits, masks)
        if criterion.step % every == 0:
            with torch.no_grad():
                sampled = segaug.explicit_loss(criterion, logits, masks, SAMPLES)
                plain = segaug.cross_entropy(logits, masks)
            records.append([criterion.step, bound.item(), sampled.item(), plain.item()])
        return bound

    toy.train(0, steps, watched)
    at, *losses = np.array(records).T
    ratios = losses[0] / losses[1]
    print(f"bound / sampled: {ratios.min():.2f} to {ratios.max():.2f}, {ratios[-1]:.2f} at the end")
    print("at the end:", {name: f"{it[-1]:.4f}" for name, it in zip(LINES, losses, strict=True)})

    with figure((6.5, 2.8)) as plot:
        axes = plot.subplots()
        for (name, color), values in zip(LINES.items(), losses, strict=True):
            axes.semilogy(at, values, color=color, label=name)
        axes.set(xlabel="step", ylabel="loss on the training batch", title="Synthetic scenes")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.minorticks_off()
        axes.grid(axis="y")
        axes.legend()
        save_png(plot, out / "bound.png", dpi=110)


if __name__ == "__main__":
    typer.run(main)
