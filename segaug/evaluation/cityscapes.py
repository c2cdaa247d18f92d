"""The Cityscapes benchmark's own measures, and its rules for predictions.

iIoU is IoU with each instance's hits and misses scaled to its class's average size, so that a
distant car counts as much as a near one. False alarms belong to no instance, and are not scaled.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from segaug.data import Sample, read_mask
from segaug.data.cityscapes import EVALUATED, LABELS, instance_path
from segaug.errors import UserError
from segaug.evaluation.counting import RunLengths, by_name, iou, mean_of_defined, ratio

# The benchmark's constants, in pixels.
AVERAGE_SIZE = {
    "person": 3462.4756337644,
    "rider": 3930.4788056518,
    "car": 12794.0202738185,
    "truck": 27855.1264367816,
    "bus": 35732.1511111111,
    "train": 67583.7075812274,
    "motorcycle": 6298.7200839748,
    "bicycle": 4672.3249222261,
}
CATEGORIES = list(dict.fromkeys(label.category for label in EVALUATED))

# Predicting a label that is not evaluated is a miss. But caravans and trailers are vehicles to the
# categories' iIoU, though not to their IoU, so they are counted in a column of their own.
_NO_CLASS, _OTHER_VEHICLE = len(EVALUATED), len(EVALUATED) + 1
_COLUMN_OF_ID = np.array(
    [
        it.train_id if it in EVALUATED else _OTHER_VEHICLE if it.has_instances else _NO_CLASS
        for it in LABELS
    ]
)
_CATEGORY_OF_COLUMN = np.array(
    [*(CATEGORIES.index(label.category) for label in EVALUATED), -1, CATEGORIES.index("vehicle")]
)
_IN_CATEGORY = np.equal.outer(np.arange(len(CATEGORIES)), _CATEGORY_OF_COLUMN).astype(np.int64)
_AVERAGE_SIZE_OF_ID = np.array([AVERAGE_SIZE.get(label.name, 0) for label in LABELS])


def has_instances(sample: Sample) -> bool:
    return instance_path(sample) != sample.mask and instance_path(sample).is_file()


def read_instances(sample: Sample, size: tuple[int, ...]) -> np.ndarray:
    """(H, W): a label id times 1000 plus a number, or the bare id for crowds and for stuff."""
    instances = read_mask(instance_path(sample))
    if instances.shape != size or instances.max() >= 1000 * len(LABELS):
        raise UserError(
            f"{instance_path(sample)} does not hold the instance ids of {sample.mask}. "
            "Unpack it again."
        )
    return instances


def from_label_ids(runs: RunLengths, path: Path) -> RunLengths:
    """Turn a prediction's label ids into train ids, once sure that they are not that already."""
    ids, truth = runs.prediction, runs.truth
    if np.all((ids < len(EVALUATED)) | (ids == 255)):
        # 0 to 18 are label ids too, so it takes the truth to tell which was meant.
        columns, counted = _COLUMN_OF_ID.take(ids, mode="clip"), truth != 255
        pixels = runs.pixels
        fits_better = pixels(counted & (ids == truth)) > pixels(columns == truth)
        mostly_void = 2 * pixels(counted & (columns == _NO_CLASS)) > pixels(counted)
        if fits_better or mostly_void:
            raise UserError(
                f"{path} holds train ids (0 to 18) where label ids (0 to 33) are due. Write label "
                "ids, as `segaug predict --format labelids` does, or add --train-ids."
            )
    if (largest := ids.max()) >= len(LABELS):
        raise UserError(
            f"{path} holds the value {largest} on {runs.pixels(ids == largest):,} of its "
            "pixels, but Cityscapes label ids go from 0 to 33. Write 0 where there is no class."
        )
    return replace(runs, prediction=_COLUMN_OF_ID[ids])


def count_instances(runs: RunLengths) -> np.ndarray:
    """Per class (19, 3), in scaled pixels: all of its instances, class hits and category hits."""
    assert runs.instances is not None
    inside = _AVERAGE_SIZE_OF_ID[runs.instances // 1000] > 0
    instances, predicted = runs.instances[inside], runs.prediction[inside]
    lengths = runs.lengths[inside]
    sizes = np.bincount(instances, lengths)[instances]
    scaled = lengths * _AVERAGE_SIZE_OF_ID[instances // 1000] / sizes
    truth = _COLUMN_OF_ID[instances // 1000]
    kinds = True, predicted == truth, _CATEGORY_OF_COLUMN[predicted] == _CATEGORY_OF_COLUMN[truth]
    return np.stack([np.bincount(truth, scaled * kind, len(EVALUATED)) for kind in kinds], axis=1)


def category_measures(counts: np.ndarray) -> dict[str, Any]:
    members = _IN_CATEGORY[:, :_NO_CLASS]
    rows = members @ counts
    scores = iou(np.hstack([rows[:, :_NO_CLASS] @ members.T, rows[:, _NO_CLASS:]]))
    return {"category_miou": mean_of_defined(scores), "category_iou": by_name(CATEGORIES, scores)}


def instance_measures(counts: np.ndarray, instances: np.ndarray) -> dict[str, Any]:
    """From the pixel counts (19, 21) and the sum of `count_instances` over all images."""
    pixels, hits, category_hits = instances.T
    things = [label.train_id for label in EVALUATED if label.has_instances]
    false_alarms = counts.sum(0)[:_NO_CLASS] - counts.diagonal()
    classes = ratio(hits, pixels + false_alarms)[things]

    members = _IN_CATEGORY[:, :_NO_CLASS]
    groups = sorted(set(_CATEGORY_OF_COLUMN[things]))
    false_alarms = (((1 - members) @ counts) * _IN_CATEGORY).sum(1)
    categories = ratio(members @ category_hits, members @ pixels + false_alarms)[groups]
    return {
        "iiou": mean_of_defined(classes),
        "class_iiou": by_name([EVALUATED[index].name for index in things], classes),
        "category_miiou": mean_of_defined(categories),
        "category_iiou": by_name([CATEGORIES[index] for index in groups], categories),
    }
