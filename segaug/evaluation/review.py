"""Finding bad labels: where a model is sure that a mask is wrong."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import cv2
import numpy as np

from segaug.data import Dataset, Sample
from segaug.data.splits import evenly_spaced
from segaug.data.values import run_lengths
from segaug.evaluation.counting import RunLengths
from segaug.evaluation.model import check_classes
from segaug.evaluation.scores import Scores
from segaug.inference.areas import class_areas
from segaug.threads import in_threads

if TYPE_CHECKING:
    from segaug.inference import Predictor

TRIAL_IMAGES, AS_WELL = 8, 0.95  # Upside down, leaves keep over 99% of their mIoU; streets 33%.
SURE_LEAD = 0.5
LEAD_POWER = 4  # A lead of 0.5 then counts a tenth as much as one of 0.9.
RIM_WEIGHT = 0.1  # Any model and mask differ by a pixel along borders. Not 0, for thin classes.
SMALLEST_SHARE = 0.002  # Added to each class's share of the image, so that specks stay small.


class Dispute(NamedTuple):
    """A labelled image, and what the model makes of it."""

    sample: Sample
    image: np.ndarray
    labels: np.ndarray
    prediction: np.ndarray
    leads: np.ndarray
    """(H, W): the predicted class's probability less the labelled one's."""
    entry: dict[str, Any]
    """As in the JSON."""


def find_disputes(
    predictor: Predictor, dataset: Dataset, samples: Sequence[Sample]
) -> Iterator[Dispute]:
    check_classes(predictor, dataset)
    turn: Callable[[np.ndarray], np.ndarray] = np.asarray
    if _reads_upside_down(predictor, dataset, samples):
        turn = _upside_down
        dataset.notes.append(
            "The images were predicted upside down. The model does as well that way up, and "
            "recalls less of the masks that it trained on."
        )
    waiting: deque[tuple[np.ndarray, np.ndarray]] = deque()  # `tee` would hold dozens of images.

    def inputs() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for image, labels in in_threads(dataset.read, samples):
            waiting.append((image, labels))
            yield turn(image), turn(labels)

    for sample, maps in zip(samples, predictor.leads(inputs()), strict=True):
        (image, labels), (prediction, leads) = waiting.popleft(), map(turn, maps)
        # Under data.size, one of the model's pixels is several of the image's.
        rim = math.ceil(max(labels.shape) / predictor.size) if predictor.size else 1
        entry = {"image": str(sample.image), "mask": str(sample.mask), "page": sample.page}
        entry |= measure_dispute(labels, prediction, leads, dataset.classes.names, rim)
        yield Dispute(sample, image, labels, prediction, leads, entry)


def _upside_down(pixels: np.ndarray) -> np.ndarray:
    return pixels[::-1].copy()


def _reads_upside_down(predictor: Predictor, dataset: Dataset, samples: Sequence[Sample]) -> bool:
    """Whether the model scores about as well on validation images that are flipped top to bottom.

    Training learns a wrong mask by heart, at any scale and mirrored too, and then agrees with it.
    """
    count = min(math.ceil(len(samples) / 10), TRIAL_IMAGES)
    upright, flipped = Scores(dataset.classes), Scores(dataset.classes)
    for sample in evenly_spaced(dataset.splits.get("val") or list(samples), count):
        image, labels = dataset.read(sample)
        straight, turned = predictor.label([image, _upside_down(image)])
        upright.add(sample.name, RunLengths.of(labels, straight))
        flipped.add(sample.name, RunLengths.of(labels, _upside_down(turned)))
    return flipped.miou >= AS_WELL * upright.miou


def measure_dispute(
    labels: np.ndarray, prediction: np.ndarray, leads: np.ndarray, names: list[str], rim: int = 1
) -> dict[str, Any]:
    """From three maps (H, W): a score to rank by, and the pair of classes that adds most to it.

    A pixel counts by its lead, and by the root of the rarer class's share of the image. Without
    that root, an erased lesion would rank below every slightly loose outline of a large object.
    """
    disputed = leads > 0
    if not disputed.any():
        return {"score": 0.0, "pixels": 0, "labelled": None, "predicted": None}
    inner = cv2.erode(disputed.view(np.uint8), np.ones((2 * rim + 1,) * 2, np.uint8))
    where = np.flatnonzero(disputed)
    labelled, predicted = labels.take(where), prediction.take(where)
    lead, is_inner = leads.take(where), inner.take(where)
    areas = np.maximum(class_areas(labels, len(names)), class_areas(prediction, len(names)))
    shares = np.minimum(areas[labelled], areas[predicted]) / labels.size + SMALLEST_SHARE
    weights = lead**LEAD_POWER * np.where(is_inner, 1, RIM_WEIGHT) / np.sqrt(shares)

    codes = labelled.astype(np.int32) * len(names) + predicted
    starts, _ = run_lengths(codes)
    pairs, pair_of_run = np.unique(codes[starts], return_inverse=True)
    largest = pairs[np.bincount(pair_of_run, np.add.reduceat(weights, starts)).argmax()]
    return {
        "score": float(weights.sum() / labels.size),
        "pixels": int(np.count_nonzero(lead >= SURE_LEAD)),
        "labelled": names[largest // len(names)],
        "predicted": names[largest % len(names)],
    }


def summarise_review(entries: list[dict[str, Any]]) -> dict[str, Any]:
    """The most disputed first. A stack stands once in `images`, at its most disputed page."""
    ranked = sorted(entries, key=lambda entry: -entry["score"])
    return {"images": list(dict.fromkeys(entry["image"] for entry in ranked)), "disputes": ranked}
