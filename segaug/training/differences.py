"""Paired differences between variants, with their uncertainty."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats


class Outcome(NamedTuple):
    miou: float
    iou: dict[str, float | None]
    seconds: float


def summarise(outcomes: dict[str, list[Outcome]]) -> dict[str, Any]:
    """Hold each variant against the first. Their lists are in the same order of seeds."""
    baseline = next(iter(outcomes.values()), [])
    variants = []
    for name, runs in outcomes.items():
        pairs = list(zip(runs, baseline, strict=True))
        variant = {
            "name": name,
            "miou": float(np.mean([run.miou for run in runs])),
            "runs": [run.miou for run in runs],
            "seconds": float(np.mean([run.seconds for run in runs])),
        }
        if runs is not baseline:
            differences = [run.miou - base.miou for run, base in pairs]
            interval = _interval(differences)
            variant |= {
                "difference": float(np.mean(differences)),
                "interval": interval,
                "within_noise": interval is None or interval[0] <= 0 <= interval[1],
                "class_differences": {key: _class_difference(key, pairs) for key in runs[0].iou},
            }
        variants.append(variant)
    return {"variants": variants}


def _interval(differences: Sequence[float]) -> list[float] | None:
    """Student's 95% interval for the mean; one seed gives none."""
    if len(differences) < 2:
        return None
    reach = stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)
    return [float(np.mean(differences) + sign * reach) for sign in (-1, 1)]


def _class_difference(name: str, pairs: Sequence[tuple[Outcome, Outcome]]) -> float | None:
    values = [(run.iou.get(name), base.iou.get(name)) for run, base in pairs]
    differences = [own - base for own, base in values if own is not None and base is not None]
    return float(np.mean(differences)) if differences else None
