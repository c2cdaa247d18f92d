"""The labelled side of an evaluation."""

import numpy as np

from segaug.data import Dataset, Sample
from segaug.errors import UserError
from segaug.evaluation import cityscapes
from segaug.evaluation.scores import Scores


class Truth:
    """A split that is fit to be scored against."""

    def __init__(self, dataset: Dataset, split: str) -> None:
        self.dataset, self.split = dataset, split
        self.samples = dataset.split(split)
        self.is_cityscapes = dataset.classes.is_cityscapes
        if self.is_cityscapes and split == "test" and self._is_blank(self.samples[0]):
            raise UserError(
                "The Cityscapes test split cannot be scored here: its public labels are blank. "
                "Send the output of `segaug predict --format labelids` to the benchmark's server, "
                "or set data.split=val."
            )
        for sample in self.samples:
            sample.required_mask()

        lacking = [
            it for it in self.samples if not (self.is_cityscapes and cityscapes.has_instances(it))
        ]
        self.has_instances = not lacking
        if 0 < len(lacking) < len(self.samples):
            note = f"iIoU is left out, because {lacking[0].mask} has no instance ids beside it."
            dataset.notes += [note] if note not in dataset.notes else []

    def instances(self, sample: Sample, labels: np.ndarray) -> list[np.ndarray]:
        """The sample's instance ids (H, W), or nothing where the split has none."""
        return [cityscapes.read_instances(sample, labels.shape)] if self.has_instances else []

    def checked(self, scores: Scores) -> Scores:
        if not scores.counts.any():
            raise UserError(
                f"Every pixel of the {self.split} split is ignored, so there is nothing to score. "
                "Check data.ignore, or set data.split to a labelled split."
            )
        return scores

    def _is_blank(self, sample: Sample) -> bool:
        ignored = self.dataset.classes.ignore_index
        return sample.mask is None or bool((self.dataset.read_labels(sample) == ignored).all())
