"""Whether one model beats another on the same images."""

from typing import Any

from segaug.evaluation.bootstrap import FEWEST_GROUPS, interval, resampled_mious
from segaug.evaluation.counting import by_name, iou
from segaug.evaluation.scores import Scores


def paired_difference(baseline: Scores, other: Scores) -> dict[str, Any]:
    """`other` less `baseline`. Both have scored the same images against the same labels."""
    difference = other.miou - baseline.miou
    before, after = baseline.image_counts(), other.image_counts()
    bounds = None
    if len(before.names) > 1:
        bounds = interval(difference, resampled_mious(after) - resampled_mious(before))
    resampled = before.group_count if before.group_count > 1 else len(before.names)
    if bounds is None or resampled < FEWEST_GROUPS:
        verdict = "too few to tell"
    elif bounds[0] <= 0 <= bounds[1]:
        verdict = "within noise"
    else:
        verdict = "better" if difference > 0 else "worse"
    names, ious = baseline.classes.names, [iou(it.counts) for it in (baseline, other)]
    return {
        "miou": [baseline.miou, other.miou],
        "difference": difference,
        "interval": bounds,
        "verdict": verdict,
        "iou": [by_name(names, it) for it in ious],
        "class_differences": by_name(names, ious[1] - ious[0]),
        "groups": before.group_count,
        "images": before.names,
    }
