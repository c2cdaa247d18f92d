"""The ISDA loss: cross-entropy of logits shifted by one C×C table."""

from collections.abc import Sequence
from typing import Any, Literal, Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from segaug.isda.attach import Classifier, find_classifier
from segaug.isda.sampling import Sampler
from segaug.isda.soft import consistency_bound, soft_label_sums
from segaug.isda.sources import FeatureSource, LogitSource
from segaug.isda.statistics import ClassStatistics
from segaug.isda.strength import Strength
from segaug.isda.table import pair_variances
from segaug.ops import Backend, loss_sums, mean_of
from segaug.ops.eager import eager, without_autocast
from segaug.ops.label_check import check_without_waiting
from segaug.ops.labels import are_soft, class_indices, ignored_label, plain, present_classes
from segaug.ops.loss import checked_smoothing, class_weights
from segaug.ops.ranks import mean_over_ranks, world_size
from segaug.ops.shapes import hard_labels, per_class, upsample

# Up to this many numbers, every class's row is computed rather than asking which are needed.
# The limit is higher on a GPU, where asking makes the host wait.
ALL_ROWS_UP_TO = {"cpu": 1 << 20, "cuda": 1 << 26}
ALL = slice(None)


class ISDALoss(nn.Module):
    """Trains as if each feature of class y were drawn endlessly from `N(feature, λ Σ_y)`.

    `from_logits` builds it without a model, and `attach` finds the classifier and its features.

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
        label_smoothing: From 0 to 1, as in `F.cross_entropy` of the shifted logits.
        update_every: One call in so many feeds the statistics. By default a sixth of `memory`,
            from 1 to 8; without `memory`, 1.
        max_pixels: Above so many pixels, a sample of half as many feeds them. None takes all.
    """

    def __init__(
        self,
        classifier: Classifier | LogitSource,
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
        label_smoothing: float = 0.0,
        update_every: int | None = None,
        max_pixels: int | None = 32_768,
    ) -> None:
        super().__init__()
        source = classifier if isinstance(classifier, LogitSource) else FeatureSource(classifier)
        classes, ignore_index = source.classes, ignored_label(ignore_index, source.classes)
        self.source, self.num_classes, self.ignore_index = source, classes, ignore_index
        self.align_corners, self.backend = align_corners, backend
        self.weight = None if weight is None else class_weights(weight, classes)
        self.label_smoothing = checked_smoothing(label_smoothing)
        self.strength = Strength(strength, margin, balance, total_steps)
        self.statistics = ClassStatistics(classes, source.width, covariance, memory, ignore_index)
        self.sampler = Sampler(update_every, max_pixels, memory)
        self.step = 0
        self._latest: tuple[Tensor | slice, Tensor | float] = ALL, 0.0

    @classmethod
    def from_logits(
        cls,
        num_classes: int,
        total_steps: int,
        strength: float | Literal["auto"] = "auto",
        **settings: Any,
    ) -> Self:
        """A loss that needs no model: call it as `(logits, labels)`, like `nn.CrossEntropyLoss`.

        `num_classes` is 1 for a binary model with one logit. The table is that of a full
        covariance, and no gradient passes through it. Calls under `no_grad` are validation.
        """
        if settings.pop("covariance", "full") != "full":
            raise ValueError(
                "from_logits always gives the table of a full covariance, in C×C numbers. Leave "
                "covariance out, or use ISDALoss.attach."
            )
        # Of each margin, only its own variance is needed.
        return cls(LogitSource(num_classes), total_steps, strength, "diagonal", **settings)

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
        criterion.feature_source("attach").attach()
        return criterion

    def detach(self) -> None:
        if isinstance(self.source, FeatureSource):
            self.source.detach()

    @property
    def classifier(self) -> Classifier:
        """The logit form has no such attribute."""
        return cast(FeatureSource, self.source).classifier

    @eager
    def forward(self, logits: Tensor, labels: Tensor, features: Tensor | None = None) -> Tensor:
        """Update the statistics and return the loss; in validation, plain cross-entropy.

        Takes logits (N, C, h, w), labels (N, H, W) and features (N, A, h, w), each with one more
        axis for volumes; or logits (N, C), labels (N,) or soft labels (N, C), and features (N, A).
        Smaller logits are upsampled. One logit takes float or boolean masks too.
        """
        logits, labels = self.checked(logits, labels)
        return self._loss(logits, labels, self._observe_if_training(logits, labels, features))

    @eager
    def shift(self, logits: Tensor, labels: Tensor, features: Tensor | None = None) -> Tensor:
        """One training call that returns `z + T[y]` at the labels' size, for any other loss."""
        maps, labels = self.checked(logits, labels, hard=True)
        check_without_waiting(labels, self.num_classes, self.ignore_index)
        trains = self._observe_if_training(maps, labels, features)
        shifted = upsample(maps, labels.shape[1:], self.align_corners)
        if trains and (table := self._table_for(labels)) is not None:
            table = table.diff() if maps.shape[1] == 1 else table
            indices = class_indices(labels, self.num_classes, self.ignore_index)
            # Ignored pixels take an added row of zeros.
            shifted = shifted + F.embedding(indices, F.pad(table, (0, 0, 0, 1))).movedim(-1, 1)
        return shifted if maps.ndim == logits.ndim else shifted[:, 0]

    @eager
    def observe(self, logits: Tensor, labels: Tensor, features: Tensor | None = None) -> None:
        """The first half of a training call: feed the statistics, and advance λ."""
        logits, labels = self.checked(logits, labels)
        if self.training and (features is not None or isinstance(self.source, LogitSource)):
            self._observe(logits, labels, features)
        else:
            self._observe_if_training(logits, labels, None)

    @eager
    def bound(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The second half: the loss under the statistics as they stand. It changes no state."""
        return self._loss(*self.checked(logits, labels), self.training)

    @eager
    def consistency(self, logits: Tensor, mask: Tensor | None = None) -> Tensor:
        """The bound on `KL(prediction ‖ augmented prediction)` for unlabelled pixels, averaged.

        Takes logits (N, C, ...), and optionally a boolean mask (N, ...) of the pixels that count.
        It changes no state.
        """
        source = self.feature_source("consistency")
        rows = per_class(self._follow(logits)).movedim(1, -1).flatten(0, -2)
        if self.strength.level(self.step) == 0 or len(rows) == 0:
            return rows.float().sum() * 0

        def shifts_of(predicted: Tensor) -> Tensor:
            classes: Tensor | slice = ALL
            if self.num_classes**3 > ALL_ROWS_UP_TO.get(logits.device.type, 0):
                classes, predicted = predicted.unique(return_inverse=True)
            halves = self._variances_and_halves(classes)[1]
            weight = source.weight(self.strength.trains_classifier).to(halves.dtype)
            variances = pair_variances(weight, self.statistics.covariance[classes])
            return (variances * halves[..., None])[predicted]

        with without_autocast(logits.device):
            bound = consistency_bound(rows, None if mask is None else mask.flatten(), shifts_of)
        return bound.to(self.statistics.mean.dtype)

    def class_strengths(self) -> Tensor:
        """Each class's λ now, (C,)."""
        return 2 * self._variances_and_halves(ALL)[1][:, 0]

    def latest_strength(self) -> Tensor:
        """λ in the latest training call, averaged over pixels: a scalar for logs."""
        classes, halves = self._latest
        pixels = self.statistics.seen[classes, None]
        return 2 * (halves * pixels).sum() / pixels.sum().clamp(min=1)

    def table(self, classes: Tensor | slice = ALL) -> Tensor:
        """The shifts `T[y, j]` now: (C, C), or the rows (K, C) of some `classes` y."""
        return torch.mul(*self._variances_and_halves(classes))

    def feature_source(self, needed_by: str) -> FeatureSource:
        if not isinstance(self.source, FeatureSource):
            raise ValueError(
                f"{needed_by} needs the features' covariance, which from_logits does not keep. "
                "Build the loss with ISDALoss.attach(model, total_steps)."
            )
        return self.source

    def checked(self, logits: Tensor, labels: Tensor, hard: bool = False) -> tuple[Tensor, Tensor]:
        """Logits (N, C, ...) with integer labels (N, ...) or, unless `hard`, soft labels (N, C)."""
        if self.num_classes == 2 and logits.ndim in (1, 3) and logits.shape == labels.shape:
            logits = logits[:, None]  # One logit, squeezed as for `BCEWithLogitsLoss`.
        logits, labels = self._follow(logits), plain(labels)
        is_soft = not hard and are_soft(logits, labels)
        return logits, labels if is_soft else hard_labels(logits, labels)

    def _follow(self, logits: Tensor) -> Tensor:
        """Check `logits`, and move the state to their device."""
        self.source.check(logits)
        self.statistics.follow(logits.device, logits.dtype)
        if self.weight is not None:
            self.weight = self.weight.to(logits.device)
        return plain(logits)

    def _observe_if_training(self, logits: Tensor, labels: Tensor, features: Tensor | None) -> bool:
        trains = self.training and not self.source.validates(logits, features)
        if trains:
            self._observe(logits, labels, features)
        elif not self.training and isinstance(self.source, FeatureSource) and self.source.tap:
            self.source.tap.clear()
        return trains

    def _observe(self, logits: Tensor, labels: Tensor, features: Tensor | None) -> None:
        inputs = self.source.inputs(logits, features)
        if calls := self.sampler.calls_at(self.step):
            if not (logits.is_cuda or labels.is_floating_point()):
                # The loss checks too, but only after a faulty batch has been merged.
                check_without_waiting(labels, self.num_classes, self.ignore_index)
            rows = self.source.rows(plain(inputs.detach()), labels, self.sampler, self.step)
            self.statistics.update(*rows, calls)
        self.step += 1

    def _loss(self, logits: Tensor, labels: Tensor, trains: bool) -> Tensor:
        table = self._table_for(labels) if trains else None
        if labels.is_floating_point():
            loss, weight = soft_label_sums(logits, labels, table, self.weight, self.label_smoothing)
        else:
            settings = self.ignore_index, self.align_corners, self.backend, self.label_smoothing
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
        if count * self.source.row_cost > ALL_ROWS_UP_TO.get(labels.device.type, 0):
            classes = present_classes(labels, count, self.ignore_index)
        variances, halves = self._variances_and_halves(classes)
        self._latest = classes, halves.detach()
        if isinstance(classes, slice):
            return variances * halves
        return variances.new_zeros(count, count).index_copy(0, classes, variances * halves)

    def _variances_and_halves(self, classes: Tensor | slice) -> tuple[Tensor, Tensor]:
        statistics, strength = self.statistics, self.strength
        with without_autocast(statistics.mean.device):
            variances, centres = self.source.moments(
                statistics, classes, strength.trains_classifier
            )
            return variances, strength.halves(
                self.step, variances, classes, statistics.seen, centres
            )

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.step)

    def set_extra_state(self, state: Tensor) -> None:
        self.step = int(state)
