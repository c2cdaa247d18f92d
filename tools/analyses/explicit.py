"""Training on M sampled features per pixel against training on the bound: accuracy and time."""

from functools import partial
from pathlib import Path

import typer
from torch import Tensor

import segaug
from segaug.report.drawing import BLUE, figure, save_png
from tools.analyses import toy
from tools.analyses.variants import compare, plot_differences


def sampled(criterion: segaug.ISDALoss, logits: Tensor, masks: Tensor, samples: int) -> Tensor:
    criterion.observe(logits, masks)
    return segaug.explicit_loss(criterion, logits, masks, samples)


def main(steps: int = 200, seeds: int = 5, out: Path = toy.PICTURES) -> None:
    variants = {f"M = {m}": {"loss": partial(sampled, samples=m)} for m in (1, 2, 5, 10)}
    plain, *rows = compare(variants | {"the bound": {}}, steps, seeds)
    names = [row["name"] for row in rows]
    with figure((7.5, 2.8)) as plot:
        accuracy, time = plot.subplots(1, 2)
        plot_differences(accuracy, rows, names)
        accuracy.set_ylabel("mIoU − cross-entropy's, in points")
        time.bar(names, [row["seconds"] / plain["seconds"] for row in rows], 0.6, color=BLUE)
        time.set_ylabel("training time ÷ cross-entropy's")
        time.grid(axis="y")
        plot.suptitle(f"Synthetic scenes, {seeds} seeds, 95% intervals", size=10)
        save_png(plot, out / "explicit.png", dpi=110)


if __name__ == "__main__":
    typer.run(main)
