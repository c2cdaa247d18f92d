"""Scoring a model, on one process or many."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from segaug.data import Dataset, Sample
from segaug.errors import Stopped, UserError
from segaug.evaluation.counting import RunLengths
from segaug.evaluation.scores import Scores
from segaug.evaluation.truth import Truth
from segaug.threads import in_threads

if TYPE_CHECKING:
    from segaug.inference import Predictor


def evaluate_model(
    predictor: Predictor,
    dataset: Dataset,
    split: str = "val",
    progress: Callable[[], object] | None = None,
) -> Scores:
    """Score every image of a split at its own size, calling `progress` after each.

    Under `torch.distributed` all ranks must call this. They share the images, and each gets the
    scores of all of them.
    """
    import torch.distributed as dist  # Not at the top: scoring saved predictions needs no torch.

    check_classes(predictor, dataset)
    truth = Truth(dataset, split)
    if not (dist.is_available() and dist.is_initialized()):
        return truth.checked(_score_share(predictor, truth, slice(None), progress))

    own: Scores | Exception
    try:
        own = _score_share(
            predictor, truth, slice(dist.get_rank(), None, dist.get_world_size()), progress
        )
    except (UserError, Stopped, MemoryError, RuntimeError) as error:
        own = error  # Raised only here, it would leave the other ranks waiting.
    shares: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(shares, own)
    scores = Scores(dataset.classes)
    for share in shares:
        if isinstance(share, Exception):
            raise share
        scores.merge(share)
    return truth.checked(scores)


def check_classes(predictor: Predictor, dataset: Dataset) -> None:
    if dataset.classes.names != predictor.classes.names:
        raise UserError(
            f"The model's classes are {predictor.classes.names!r:.200}, but the data's are "
            f"{dataset.classes.names!r:.200}. Keep the run's names and their order in data.classes."
        )


def _score_share(
    predictor: Predictor, truth: Truth, share: slice, progress: Callable[[], object] | None
) -> Scores:
    def read(sample: Sample) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        image, labels = truth.dataset.read(sample)
        return image, labels, truth.instances(sample, labels)

    samples, scores = truth.samples[share], Scores(truth.dataset.classes)
    for sample, (image, labels, instances) in zip(samples, in_threads(read, samples), strict=True):
        runs = RunLengths.of(labels, *predictor.label([image]), *instances)
        scores.add(sample.name, runs, truth.dataset.group_of(sample))
        if progress:
            progress()
    return scores
