"""The ISDA loss: cross-entropy of logits shifted by one C×C table."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from segaug.isda.attach import Classifier, FeatureTap, find_classifier
from segaug.isda.pixels import labelled_rows
from segaug.isda.soft import consistency_bound, soft_label_sums
from segaug.isda.statistics import ClassStatistics
from segaug.isda.strength import Strength
from segaug.isda.table import margin_variances, pair_variances
from segaug.ops import Backend, loss_sums, mean_of
from segaug.ops.eager import eager
from segaug.ops.label_check import check_without_waiting
from segaug.ops.labels import are_soft, class_indices, ignored_label, present_classes
from segaug.ops.loss import as_maps, class_weights, upsample
from segaug.ops.ranks import mean_over_ranks, world_size

# Up to this many numbers, every class's row is computed rather than asking which are needed.
# The limit is higher on a GPU, where asking makes the host wait.
ALL_ROWS_UP_TO = {"cpu": 1 << 20, "cuda": 1 << 26}
ALL = slice(None)


class ISDALoss(nn.Module):
    """Trains as if each feature of class y were drawn endlessly from `N(feature, λ Σ_y)`.

    Args:
        classifier: The layer that turns features into logits. It is read, not owned.
        total_steps: λ rises evenly to its final value over this many training calls.
        strength: The final λ; at 0 this is cross-entropy. `auto` sets each class's λ so that
            its shifts average up to `margin`, whatever the width and scale of the features. It
            holds back until every class is learned, and sends no gradient through the shifts.
        covariance: `full` or `diagonal`.
        memory: Old features fade over about this many calls; None keeps all history.
        balance: Multiplies a class's λ in proportion to its pixel share to the power `−balance`.
        ignore_index: The label that counts for nothing. By default 255; −100 if 255 is a class.
        weight: (C,) class weights, as in `F.cross_entropy`.
        margin: The largest mean shift under `auto`, in logits.
    """

    def __init__(
        self,
        classifier: Classifier,
        total_steps: int,
        strength: float | Literal["auto"] = "auto",
        covariance: Literal["full", "diagonal"] = "full",
        memory: float | None = 50,
        balance: float = 0.0,
        ignore_index: int | None = None,
        align_corners: bool = False,
        weight: Tensor | Sequence[float] | None = None,
        margin: float = 2.5,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        if not isinstance(classifier, Classifier) or getattr(classifier, "groups", 1) != 1:
            raise ValueError(
                "classifier must be an nn.Linear or an nn.Conv2d with one group, not "
                f"{type(classifier).__name__}. ISDALoss.attach(model, ...) finds it for you."
            )
        classes, width = classifier.weight.flatten(1).shape
        if classes < 2:
            raise ValueError("The classifier needs an output per class: two for a binary task.")
        ignore_index = ignored_label(ignore_index, classes)
        self._classifier = (classifier,)  # The tuple keeps its parameters out of this module.
        self._tap: FeatureTap | None = None
        self._hook: RemovableHandle | None = None
        self.num_classes, self.ignore_index = classes, ignore_index
        self.align_corners, self.backend = align_corners, backend
        self.weight = None if weight is None else class_weights(weight, classes)
        self.strength = Strength(strength, margin, balance, total_steps)
        self.statistics = ClassStatistics(classes, width, covariance, memory, ignore_index)
        self.step = 0
        self._latest: tuple[Tensor | slice, Tensor | float] = ALL, 0.0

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
        criterion = cls(classifier, total_steps, **settings)
        criterion._tap = FeatureTap()
        criterion._hook = classifier.register_forward_hook(criterion._tap)
        return criterion

    def detach(self) -> None:
        if self._hook is not None:
            self._hook.remove()
        self._tap = self._hook = None

    @property
    def classifier(self) -> Classifier:
        return self._classifier[0]

    @eager
    def forward(self, logits: Tensor, labels: Tensor, features: Tensor | None = None) -> Tensor:
        """Update the statistics and return the loss; in validation, plain cross-entropy.

        Takes logits (N, C, h, w), labels (N, H, W) and features (N, A, h, w); or logits (N, C),
        labels (N,) or soft labels (N, C), and features (N, A). Smaller logits are upsampled.
        """
        trains = self._observe_if_training(logits, labels, features)
        return self._loss(logits, labels, trains)

    @eager
    def shift(self, logits: Tensor, labels: Tensor, features: Tensor | None = None) -> Tensor:
        """One training call that returns `z + T[y]` at the labels' size, for any other loss."""
        maps, label_maps = as_maps(logits, labels)
        self._check(label_maps)
        trains = self._observe_if_training(logits, labels, features)
        shifted = upsample(maps, label_maps.shape[1:], self.align_corners)
        if trains and (table := self._table_for(label_maps)) is not None:
            indices = class_indices(label_maps, self.num_classes, self.ignore_index)
            # Ignored pixels take an added row of zeros.
            shifted = shifted + F.embedding(indices, F.pad(table, (0, 0, 0, 1))).movedim(3, 1)
        return shifted if logits.ndim == 4 else shifted[0, :, :, 0].T

    @eager
    def observe(self, logits: Tensor, labels: Tensor, features: Tensor | None = None) -> None:
        """The first half of a training call: merge the batch into the statistics, and advance λ."""
        if self.training and features is not None:
            self._follow(logits)
            self._merge(logits, labels, features)
        else:
            self._observe_if_training(logits, labels, None)

    @eager
    def bound(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The second half: the loss under the statistics as they stand. It changes no state."""
        self._follow(logits)
        return self._loss(logits, labels, self.training)

    @eager
    def consistency(self, logits: Tensor, mask: Tensor | None = None) -> Tensor:
        """The bound on `KL(prediction ‖ augmented prediction)` for unlabelled pixels, averaged.

        Takes logits (N, C, h, w) or (N, C), and optionally a boolean mask (N, h, w) or (N,) of the
        pixels that count. It changes no state.
        """
        self._follow(logits)
        rows = logits.movedim(1, -1).flatten(0, -2)
        if self.strength.level(self.step) == 0 or len(rows) == 0:
            return rows.float().sum() * 0

        def shifts_of(predicted: Tensor) -> Tensor:
            classes: Tensor | slice = ALL
            if self.num_classes**3 > ALL_ROWS_UP_TO.get(logits.device.type, 0):
                classes, predicted = predicted.unique(return_inverse=True)
            variances = pair_variances(self._weight(), self.statistics.covariance[classes])
            return (variances * self._variances_and_halves(classes)[1][..., None])[predicted]

        with torch.autocast(logits.device.type, enabled=False):
            bound = consistency_bound(rows, None if mask is None else mask.flatten(), shifts_of)
        return bound.to(self.statistics.mean.dtype)

    def class_strengths(self) -> Tensor:
        """Each class's λ now, (C,)."""
        return 2 * self._variances_and_halves(ALL)[1][:, 0]

    def latest_strength(self) -> Tensor:
        """λ in the latest training call, averaged over pixels: a scalar for logs."""
        classes, halves = self._latest
        pixels = self.statistics.seen[classes]
        return 2 * (halves * pixels).sum() / pixels.sum().clamp(min=1)

    def table(self, classes: Tensor | slice = ALL) -> Tensor:
        """The shifts `T[y, j]` now: (C, C), or the rows (K, C) of some `classes` y."""
        return torch.mul(*self._variances_and_halves(classes))

    def _validates(self, logits: Tensor, features: Tensor | None) -> bool:
        """`model.eval()` does not reach the loss, so the loss looks at the model itself."""
        if not self.training:
            return True
        if logits.requires_grad and torch.is_grad_enabled():
            return False
        # Logits for which the attached model has not run come from a copy, such as its EMA.
        are_foreign = features is None and self._tap is not None and self._tap.used
        return are_foreign or not self.classifier.training

    def _observe_if_training(self, logits: Tensor, labels: Tensor, features: Tensor | None) -> bool:
        self._follow(logits)
        if self._validates(logits, features):
            if self._tap is not None and not self.training:
                self._tap.clear()
            return False
        if features is None:
            if self._tap is None:
                raise ValueError("Pass features, or build the loss with ISDALoss.attach(model).")
            features = self._tap.features_of(logits)
        self._merge(logits, labels, features)
        return True

    def _merge(self, logits: Tensor, labels: Tensor, features: Tensor) -> None:
        if not (logits.is_cuda or are_soft(logits, labels)):
            self._check(as_maps(logits, labels)[1])  # Before any state changes.
        self.statistics.update(*labelled_rows(self.classifier, logits, labels, features, self.step))
        self.step += 1

    def _loss(self, logits: Tensor, labels: Tensor, trains: bool) -> Tensor:
        table = self._table_for(labels) if trains else None
        if are_soft(logits, labels):
            loss, weight = soft_label_sums(logits, labels, table, self.weight)
        else:
            settings = self.ignore_index, self.align_corners, self.backend
            loss, weight = loss_sums(logits, labels, table, self.weight, *settings)
        if trains and world_size() > 1:
            # DDP averages gradients, so each rank divides by its even share of the whole weight.
            weight = mean_over_ranks(weight)
        return mean_of(loss, weight)

    def _table_for(self, labels: Tensor) -> Tensor | None:
        """The table, or None where it is 0. Rows that `labels` do not need may be left at 0."""
        if self.strength.level(self.step) == 0:
            return None
        count = self.num_classes
        classes: Tensor | slice = ALL
        if count * self.statistics.mean.numel() > ALL_ROWS_UP_TO.get(labels.device.type, 0):
            classes = present_classes(labels, count, self.ignore_index)
        variances, halves = self._variances_and_halves(classes)
        self._latest = classes, halves.detach()[:, 0]
        if isinstance(classes, slice):
            return variances * halves
        return variances.new_zeros(count, count).index_copy(0, classes, variances * halves)

    def _variances_and_halves(self, classes: Tensor | slice) -> tuple[Tensor, Tensor]:
        weight, statistics = self._weight(), self.statistics
        with torch.autocast(weight.device.type, enabled=False):
            variances = margin_variances(weight, statistics.covariance, classes)
            bias = self.classifier.bias
            bias = None if bias is None else bias.detach().to(weight.dtype)
            centres = F.linear(statistics.mean, weight.detach(), bias)
            return variances, self.strength.halves(
                self.step, variances, classes, statistics.seen, centres
            )

    def _weight(self) -> Tensor:
        weight = self.classifier.weight
        weight = weight if self.strength.trains_classifier else weight.detach()
        self.statistics.follow(weight.device, weight.dtype)
        return weight.flatten(1).to(self.statistics.mean.dtype)

    def _check(self, labels: Tensor) -> None:
        check_without_waiting(labels, self.num_classes, self.ignore_index)

    def _follow(self, logits: Tensor) -> None:
        if logits.ndim < 2 or logits.shape[1] != self.num_classes:
            raise ValueError(
                f"logits {tuple(logits.shape)} do not have the classifier's {self.num_classes} "
                "classes on axis 1. Pass that layer's output, or name another classifier."
            )
        if self._tap is not None:
            self._tap.refuse_probabilities(logits)
        self.statistics.follow(logits.device, logits.dtype)
        if self.weight is not None:
            self.weight = self.weight.to(logits.device)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.step)

    def set_extra_state(self, state: Tensor) -> None:
        self.step = int(state)
