"""A comparison of variants as one picture, in points of IoU."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from segaug.report.drawing import GREEN, GREY, INK, RED, figure, save_png, shortened

MOST_CLASSES = 24


def plot_comparison(summary: dict[str, Any], path: Path) -> None:
    """Write a PNG of each variant's paired differences from the first, overall and by class."""
    baseline, *others = summary["variants"]
    classes = _most_changed(others)
    texts = [variant["name"] for variant in summary["variants"]] + classes
    heights = [0.9 + 0.4 * len(others), 0.9 + 0.22 * len(classes)]
    with figure((max(8, 3 + 0.6 * len(others)), sum(heights) + 0.8), texts) as plot:
        overall, by_class = plot.subplots(2, height_ratios=heights, gridspec_kw={"hspace": 0.08})
        _plot_overall(overall, baseline, others)
        _plot_classes(by_class, classes, others)
        seeds = len(summary["seeds"])
        overall.set_title(
            f"Against {shortened(baseline['name'])} (mIoU {100 * baseline['miou']:.2f}), "
            + (f"over {seeds} seeds" if seeds > 1 else "with one seed, which cannot tell"),
            loc="left",
        )
        save_png(plot, path)


def _most_changed(variants: list[dict[str, Any]]) -> list[str]:
    changes: dict[str, float] = {}
    for variant in variants:
        for name, difference in variant["class_differences"].items():
            if difference is not None:
                changes[name] = max(changes.get(name, 0), abs(difference))
    return sorted(changes, key=changes.__getitem__, reverse=True)[:MOST_CLASSES]


def _plot_overall(axes: Axes, baseline: dict[str, Any], variants: list[dict[str, Any]]) -> None:
    for row, variant in enumerate(variants):
        mean, is_noise = 100 * variant["difference"], variant["within_noise"]
        color = GREY if is_noise else GREEN if mean > 0 else RED
        if variant["interval"]:
            axes.hlines(row, *100 * np.array(variant["interval"]), color=color, lw=7, alpha=0.3)
        seeds = 100 * (np.array(variant["runs"]) - baseline["runs"])
        axes.plot(seeds, [row] * len(seeds), "o", color=color, markersize=3.5)
        axes.plot(mean, row, "|", color=INK, markersize=14, markeredgewidth=2)
        verdict = f"{mean:+.2f}" + (", within noise" if is_noise and variant["interval"] else "")
        axes.text(1.02, row, verdict, va="center", transform=axes.get_yaxis_transform())
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.set_yticks(range(len(variants)), [shortened(variant["name"]) for variant in variants])
    axes.set_ylim(len(variants) - 0.4, -0.6)
    axes.set_xlabel("Difference in mIoU, in points: each seed, their mean and its 95% interval")
    axes.grid(axis="x")


def _plot_classes(axes: Axes, classes: list[str], variants: list[dict[str, Any]]) -> None:
    if not classes:
        axes.set_axis_off()
        return
    differences = [[it["class_differences"].get(name) for it in variants] for name in classes]
    points = 100 * np.array(differences, float)
    reach = max(np.nanmax(abs(points)), 1)
    # The wider range keeps every cell pale enough for dark text.
    axes.imshow(points, cmap="RdBu", vmin=-1.8 * reach, vmax=1.8 * reach, aspect="auto")
    for (row, column), value in np.ndenumerate(points):
        axes.text(
            column, row, "–" if np.isnan(value) else f"{value:+.1f}", ha="center", va="center"
        )
    names = [shortened(variant["name"]) for variant in variants]
    crowded = max(map(len, names)) * len(names) > 60
    axes.set_xticks(
        range(len(names)), names, rotation=30 * crowded, ha="right" if crowded else "center"
    )
    axes.set_yticks(range(len(classes)), map(shortened, classes))
    axes.spines[:].set_visible(False)
    axes.set_title("Mean difference in IoU, for the classes that changed most", loc="left")
