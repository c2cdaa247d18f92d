"""Real features beside the augmented ones that ISDA stands for, in two dimensions."""

from pathlib import Path

import numpy as np
import torch
import typer

from segaug.report.drawing import BLUE, GREEN, PURPLE, RED, figure, save_png
from tools.analyses import toy

SHOWN = {"road": PURPLE, "building": RED, "vegetation": GREEN, "car": BLUE}
PIXELS, DRAWS = 60, 10


def main(steps: int = 400, out: Path = toy.PICTURES) -> None:
    model, criterion = toy.train(0, steps)
    images, masks = toy.scenes("train")
    with torch.no_grad():
        features = model[:-1](images).movedim(1, -1).numpy()
        strengths = criterion.class_strengths().numpy()
    rng, real, augmented = np.random.default_rng(0), [], []
    for name in SHOWN:
        y = toy.NAMES.index(name)
        real.append(rng.choice(features[masks.numpy() == y], PIXELS, replace=False))
        covariance = strengths[y] * criterion.statistics.covariance[y].numpy()
        noise = rng.multivariate_normal(
            np.zeros(len(covariance)), covariance, (DRAWS, PIXELS), tol=1e-4
        )
        augmented.append(np.concatenate(real[-1] + noise))
        print(f"{name}: λ = {strengths[y]:.2f}")

    centred = np.concatenate(real) - np.mean(real, (0, 1))
    _, spreads, directions = np.linalg.svd(centred, full_matrices=False)
    print(f"The plane holds {(spreads[:2] ** 2).sum() / (spreads**2).sum():.0%} of the variance.")
    with figure((7.5, 3.2)) as plot:
        left, right = plot.subplots(1, 2, sharex=True, sharey=True)
        for (name, color), points, drawn in zip(SHOWN.items(), real, augmented, strict=True):
            left.scatter(*directions[:2] @ points.T, 8, color, linewidths=0, label=name)
            right.scatter(*directions[:2] @ drawn.T, 8, color, linewidths=0, alpha=0.3)
        left.set(title="Real features, synthetic scenes", xticks=[], yticks=[])
        right.set(title=f"{DRAWS} draws from N(a, λΣ) for each")
        plot.legend(loc="outside lower center", ncols=len(SHOWN), markerscale=2)
        save_png(plot, out / "features.png", dpi=110)


if __name__ == "__main__":
    typer.run(main)
