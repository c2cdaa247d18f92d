"""How accuracy depends on ISDA's strength: a fixed λ, and `auto` with a margin."""

from pathlib import Path

import typer

from segaug.report.drawing import figure, save_png
from tools.analyses import toy
from tools.analyses.variants import compare, plot_differences

STRENGTHS = 0.1, 0.5, 2, 7.5, 30
MARGINS = 1, 3, 10, 30, 100
TICKS = -100, -20, -5, -2, -1, 0, 1, 2, 5


def main(steps: int = 200, seeds: int = 5, out: Path = toy.PICTURES) -> None:
    fixed = {f"strength={value}": {"strength": value} for value in STRENGTHS}
    automatic = {f"margin={value}": {"margin": value} for value in MARGINS}
    _, *rows = compare(fixed | automatic, steps, seeds)
    with figure((7.5, 2.8)) as plot:
        left, right = plot.subplots(1, 2, sharey=True)
        plot_differences(left, rows[: len(fixed)], list(map(str, STRENGTHS)))
        plot_differences(right, rows[len(fixed) :], list(map(str, MARGINS)))
        left.set(xlabel="strength, a fixed λ", ylabel="mIoU − cross-entropy's, in points")
        right.set(xlabel='margin, with strength="auto"')
        left.set_yscale("symlog", linthresh=2)  # Small gains stay visible beside a collapse.
        left.set_yticks(TICKS, map(str, TICKS))
        left.minorticks_off()
        plot.suptitle(f"Synthetic scenes, {seeds} seeds, 95% intervals", size=10)
        save_png(plot, out / "strength.png", dpi=110)


if __name__ == "__main__":
    typer.run(main)
