"""The ISDA loss: cross-entropy of logits shifted by one C×C table."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from segaug.isda.attach import Classifier, FeatureTap, find_classifier
from segaug.isda.blocks import group_by_class
from segaug.isda.pixels import sample_pixels
from segaug.isda.statistics import ClassStatistics
from segaug.isda.table import (
    ALL_ROWS_UP_TO,
    balance_factors,
    log_expected_odds,
    margin_variances,
    pair_variances,
)
from segaug.ops import Backend, loss_sums, mean_of
from segaug.ops.labels import class_indices, first_stray
from segaug.ops.loss import as_maps, class_weights, upsample
from segaug.ops.ranks import sum_over_ranks, world_size
from segaug.ops.strays import report_stray

SOFT_LABEL_CLASSES = 4  # A soft label feeds the statistics of this many of its likeliest classes.


class ISDALoss(nn.Module):
    """Trains as if each feature of class y were drawn endlessly from `N(feature, λ Σ_y)`.

    Args:
        classifier: The layer that turns features into logits. It is read, not owned.
        total_steps: λ rises evenly to `strength` over this many training calls.
        strength: The final λ. At 0 this is cross-entropy.
        covariance: `full` or `diagonal`.
        memory: Old features fade over about this many calls; None keeps all history.
        balance: Class y's λ is proportional to its pixel share to the power `−balance`.
        weight: (C,) class weights, as in `F.cross_entropy`.
    """

    def __init__(
        self,
        classifier: Classifier,
        total_steps: int,
        strength: float = 0.1,
        covariance: Literal["full", "diagonal"] = "full",
        memory: float | None = 50,
        balance: float = 1.0,
        ignore_index: int = 255,
        align_corners: bool = False,
        weight: Tensor | Sequence[float] | None = None,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        if not isinstance(classifier, Classifier) or getattr(classifier, "groups", 1) != 1:
            raise ValueError(
                f"classifier must be an nn.Linear or an nn.Conv2d with one group, not "
                f"{type(classifier).__name__}. ISDALoss.attach(model, ...) finds it for you."
            )
        classes, width = classifier.weight.flatten(1).shape
        for holds, demand in (
            (classes >= 2, "The classifier needs an output per class: two for a binary task"),
            (total_steps >= 1, f"total_steps must be at least 1, not {total_steps}"),
            (strength >= 0, f"strength must be at least 0, not {strength}"),
            (balance >= 0, f"balance must be at least 0, not {balance}"),
            (memory is None or memory >= 1, f"memory must be None or at least 1, not {memory}"),
            (covariance in ("full", "diagonal"), 'covariance must be "full" or "diagonal"'),
        ):
            if not holds:
                raise ValueError(f"{demand}.")
        self._classifier = (classifier,)  # The tuple keeps its parameters out of this module.
        self._tap: tuple[FeatureTap, torch.utils.hooks.RemovableHandle] | None = None
        self.num_classes = classes
        self.total_steps, self.strength, self.balance = total_steps, strength, balance
        self.ignore_index, self.align_corners, self.backend = ignore_index, align_corners, backend
        self.weight = None if weight is None else class_weights(weight, classes)
        self.statistics = ClassStatistics(classes, width, covariance == "diagonal", memory)
        self.step = 0

    @classmethod
    def attach(
        cls,
        model: nn.Module,
        total_steps: int,
        classifier: Classifier | str | None = None,
        **settings: Any,
    ) -> Self:
        """A loss that reads the features from `model` itself: call it as `(logits, labels)`.

        `classifier` is a layer or its name; by default it is found. `detach()` undoes this.
        """
        if classifier is None or isinstance(classifier, str):
            classifier = find_classifier(model, classifier)
        criterion, tap = cls(classifier, total_steps, **settings), FeatureTap()
        criterion._tap = tap, classifier.register_forward_hook(tap)
        return criterion

    def detach(self) -> None:
        if self._tap is not None:
            self._tap[1].remove()
            self._tap = None

    @property
    def classifier(self) -> Classifier:
        return self._classifier[0]

    @property
    def current_strength(self) -> float:
        """λ at the latest training call."""
        return self.strength * min(self.step / self.total_steps, 1)

    @torch._disable_dynamo
    def forward(self, logits: Tensor, labels: Tensor, features: Tensor | None = None) -> Tensor:
        """Update the statistics and return the loss; in `eval()` mode, plain cross-entropy.

        Takes logits (N, C, h, w), labels (N, H, W) and features (N, A, h, w); or logits (N, C),
        labels (N,) or soft labels (N, C), and features (N, A). Smaller logits are upsampled.
        """
        self.observe(logits, labels, features)
        return self.bound(logits, labels)

    @torch._disable_dynamo
    def shift(self, logits: Tensor, labels: Tensor, features: Tensor | None = None) -> Tensor:
        """One training call that returns `z + T[y]` at the labels' size, for any other loss."""
        maps, label_maps = as_maps(logits, labels)
        stray = first_stray(label_maps, self.num_classes, self.ignore_index)
        report_stray(stray, self.num_classes, self.ignore_index)
        self.observe(logits, labels, features)
        shifted = upsample(maps, label_maps.shape[1:], self.align_corners)
        if (table := self._table_for(label_maps)) is not None:
            rows = F.pad(table, (0, 0, 0, 1))  # Ignored pixels take a row of zeros.
            shifted = shifted + F.embedding(self._indices(label_maps), rows).permute(0, 3, 1, 2)
        return shifted if logits.ndim == 4 else shifted[0, :, :, 0].T

    def observe(self, logits: Tensor, labels: Tensor, features: Tensor | None = None) -> None:
        """The first half of a training call: merge this batch's statistics and advance λ."""
        self._follow(logits)
        if not self.training:
            if self._tap is not None:
                self._tap[0].clear()
            return
        features = self._features(logits, features)
        if _are_soft(logits, labels):
            weights, classes = labels.detach().topk(min(SOFT_LABEL_CLASSES, self.num_classes))
            rows = features.flatten(1).repeat_interleave(classes.shape[1], 0)
            classes, weights = classes.flatten(), weights.flatten()
        else:
            label_maps = as_maps(logits, labels)[1]
            if not logits.is_cuda:  # Refuse before any state changes, where asking costs no wait.
                stray = first_stray(label_maps, self.num_classes, self.ignore_index)
                report_stray(stray, self.num_classes, self.ignore_index)
            rows, classes, every = features.flatten(1), labels, 1
            if logits.ndim == 4:
                rows, classes, every = sample_pixels(
                    self.classifier, features, label_maps, self.step
                )
            classes = self._indices(classes)
            weights = torch.full(classes.shape, float(every), device=classes.device)
        with torch.autocast(logits.device.type, enabled=False):
            self.statistics.update(rows, classes, weights)
        self.step += 1

    def bound(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The second half: the loss under the statistics as they stand. It changes no state."""
        self._follow(logits)
        if _are_soft(logits, labels):
            loss, weight = self._soft_sums(logits, labels)
        else:
            table = self._table_for(as_maps(logits, labels)[1])
            settings = self.ignore_index, self.align_corners, self.backend
            loss, weight = loss_sums(logits, labels, table, self.weight, *settings)
        if self.training and world_size() > 1:
            # DDP averages gradients, so each rank divides by its even share of the whole weight.
            weight = sum_over_ranks(weight.clone()) / world_size()
        return mean_of(loss, weight)

    @torch._disable_dynamo
    def consistency(self, logits: Tensor, mask: Tensor | None = None) -> Tensor:
        """The bound on `KL(prediction ‖ augmented prediction)` for unlabelled pixels, averaged.

        Takes logits (N, C, h, w) or (N, C), and optionally a boolean mask (N, h, w) or (N,) of the
        pixels that count. It changes no state.
        """
        self._follow(logits)
        z = logits.movedim(1, -1).flatten(0, -2)
        if self.current_strength == 0 or len(z) == 0:
            return z.float().sum() * 0
        predicted = z.argmax(1)
        if mask is not None:
            predicted = predicted.where(mask.flatten(), self.num_classes)
        blocks = group_by_class(predicted, self.num_classes)
        with torch.autocast(z.device.type, enabled=False):
            weight, covariance, scales = self._ingredients(slice(None))
            classes, owner = self._needed(blocks.classes, self.num_classes**3)
            shifts = pair_variances(weight, covariance[classes]) * scales[classes, None, None]
            # With p = softmax(z), the formula's `−z_k` and `−H(p)` cancel in value and gradient.
            rows = z[blocks.rows]
            bounds = rows.detach().double().softmax(2) * log_expected_odds(rows, shifts[owner])
            total = bounds.sum(2).where(blocks.filled, 0).sum()
        return mean_of(total, blocks.filled.sum()).to(weight.dtype)

    def class_strengths(self) -> Tensor:
        """Each class's λ now, (C,)."""
        factors = balance_factors(self.statistics.seen, self.balance) if self.balance else 1
        return torch.ones_like(self.statistics.seen) * factors * self.current_strength

    def table(self, classes: Tensor | None = None) -> Tensor:
        """The shifts `T[y, j]` now, (C, C). If `classes` (K,) are given, other rows stay 0."""
        device = self.classifier.weight.device
        self.statistics.follow(device, self.classifier.weight.dtype)
        with torch.autocast(device.type, enabled=False):
            weight, covariance, scales = self._ingredients(
                slice(None) if classes is None else classes
            )
            rows = torch.arange(self.num_classes, device=device) if classes is None else classes
            table = margin_variances(weight, covariance, rows) * scales[:, None]
        if classes is None:
            return table
        return table.new_zeros(self.num_classes, self.num_classes).index_copy(0, classes, table)

    def _ingredients(self, classes: Tensor | slice) -> tuple[Tensor, Tensor, Tensor]:
        """The classifier's weight (C, A), and Σ and λ/2 of `classes`."""
        covariance = self.statistics.covariance[classes]
        scales = (self.class_strengths()[classes] / 2).to(covariance.dtype)
        return self.classifier.weight.flatten(1).to(covariance.dtype), covariance, scales

    def _table_for(self, labels: Tensor) -> Tensor | None:
        if not self.training or self.current_strength == 0:
            return None
        work = self.num_classes * self.statistics.mean.numel()
        if work <= (ALL_ROWS_UP_TO if labels.is_cuda else 1 << 20):
            return self.table()
        present = self._indices(labels).flatten().bincount(minlength=self.num_classes)
        return self.table(present[: self.num_classes].nonzero()[:, 0])

    def _needed(self, classes: Tensor, work: int) -> tuple[Tensor | slice, Tensor]:
        if classes.is_cuda and work <= ALL_ROWS_UP_TO:
            return slice(None), classes
        return classes.unique(return_inverse=True)

    def _soft_sums(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        dtype = self.statistics.mean.dtype
        bounds = -logits.to(dtype).log_softmax(1)
        if (table := self._table_for(labels.nonzero()[:, 1])) is not None:
            bounds = bounds + log_expected_odds(logits, table).to(dtype)
        weights = labels.to(dtype) if self.weight is None else labels * self.weight
        return (weights * bounds).sum(), weights.detach().sum()

    def _indices(self, labels: Tensor) -> Tensor:
        return class_indices(labels, self.num_classes, self.ignore_index)

    def _follow(self, logits: Tensor) -> None:
        if logits.ndim < 2 or logits.shape[1] != self.num_classes:
            raise ValueError(
                f"logits {tuple(logits.shape)} do not have the classifier's {self.num_classes} "
                "classes on axis 1. Pass that layer's output, or name another classifier."
            )
        self.statistics.follow(logits.device, logits.dtype)
        if self.weight is not None:
            self.weight = self.weight.to(logits.device)

    def _features(self, logits: Tensor, features: Tensor | None) -> Tensor:
        if features is None:
            if self._tap is None:
                raise ValueError(
                    "Pass features, or build the loss with ISDALoss.attach(model, ...)."
                )
            features = self._tap[0].features_of(logits)
            if isinstance(self.classifier, nn.Linear):
                features = features.movedim(-1, 1)
        expected = (len(logits), self.classifier.weight.shape[1])
        if features.shape[:2] != expected or features.ndim < logits.ndim:
            raise ValueError(
                f"features {tuple(features.shape)} do not fit logits {tuple(logits.shape)}: pass "
                f"the classifier's input for the same images, starting with the sizes {expected}."
            )
        return features.detach()

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.step)

    def set_extra_state(self, state: Tensor) -> None:
        self.step = int(state)


def _are_soft(logits: Tensor, labels: Tensor) -> bool:
    return labels.is_floating_point() and logits.ndim == 2 and labels.shape == logits.shape
