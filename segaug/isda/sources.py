"""Where the table comes from: the classifier's features, or the logits alone.

A source says what the statistics hold, and reads from them, for each class y, the variance of the
margins `z_j − z_y` and the mean logits. The two forms of the loss differ in nothing else.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from segaug.isda.attach import NOT_LOGITS, Classifier, FeatureTap
from segaug.isda.sampling import Rows, Sampler
from segaug.isda.statistics import ClassStatistics
from segaug.isda.table import margin_variances
from segaug.ops.shapes import class_count, per_class


class LogitSource:
    """The statistics hold the margins themselves, so their variances are the table: C×C numbers."""

    row_cost = 0  # Of one row of the table, in numbers held.

    def __init__(self, num_classes: int) -> None:
        if not hasattr(num_classes, "__index__") or num_classes < 1:
            raise ValueError(
                f"num_classes must be the number of logits, 1 or more, not {num_classes!r:.40}."
            )
        self.classes = self.width = class_count(int(num_classes))

    def check(self, logits: Tensor) -> None:
        if logits.ndim < 2 or class_count(logits.shape[1]) != self.classes:
            raise ValueError(
                f"logits {tuple(logits.shape)} do not have {self.classes} classes on axis 1. "
                "Set num_classes to the model's, or move the classes to that axis."
            )
        if logits.grad_fn is not None and logits.grad_fn.name().startswith(("Softmax", "Sigmoid")):
            raise ValueError(NOT_LOGITS)

    def validates(self, logits: Tensor, features: Tensor | None) -> bool:
        return not torch.is_grad_enabled()

    def inputs(self, logits: Tensor, features: Tensor | None) -> Tensor:
        return logits

    def rows(self, logits: Tensor, labels: Tensor, sampler: Sampler, step: int) -> Rows:
        """The margins (P, C) of a sample of the pixels."""
        rows, labels, weights = sampler.rows(logits.movedim(1, -1), labels, step)
        rows = per_class(rows.to(torch.promote_types(rows.dtype, torch.float32)))
        own = rows.gather(1, labels.long().clamp(0, self.classes - 1)[:, None])
        return rows - own, labels, weights

    def moments(
        self, statistics: ClassStatistics, classes: Tensor | slice, with_gradient: bool
    ) -> tuple[Tensor, Tensor]:
        """The margins' variances (K, C) within K `classes`, and all classes' mean logits (C, C)."""
        return statistics.covariance[classes], statistics.mean


class FeatureSource:
    """The statistics hold the classifier's input, and its present weights project them.

    Being no module, this keeps the classifier's parameters out of the loss.
    """

    def __init__(self, classifier: Classifier) -> None:
        if not isinstance(classifier, Classifier) or getattr(classifier, "groups", 1) != 1:
            raise ValueError(
                "classifier must be an nn.Linear, or an nn.Conv2d or nn.Conv3d with one group, not "
                f"{type(classifier).__name__}. ISDALoss.attach(model, ...) finds it for you, and "
                "ISDALoss.from_logits(num_classes, ...) needs none."
            )
        self.classifier = classifier
        self.outputs, self.width = classifier.weight.flatten(1).shape
        self.classes = class_count(self.outputs)
        self.row_cost = self.classes * self.width
        self.tap: FeatureTap | None = None
        self._hook: RemovableHandle | None = None

    def attach(self) -> None:
        self.tap = FeatureTap()
        self._hook = self.classifier.register_forward_hook(self.tap)

    def detach(self) -> None:
        if self._hook is not None:
            self._hook.remove()
        self.tap = self._hook = None

    def check(self, logits: Tensor) -> None:
        if logits.ndim < 2 or logits.shape[1] != self.outputs:
            raise ValueError(
                f"logits {tuple(logits.shape)} do not have the classifier's {self.outputs} "
                "outputs on axis 1. Pass that layer's output, name another classifier, or use "
                "ISDALoss.from_logits."
            )
        if self.tap is not None:
            self.tap.refuse_probabilities(logits)

    def validates(self, logits: Tensor, features: Tensor | None) -> bool:
        """`model.eval()` does not reach the loss, so the loss looks at the model itself."""
        if logits.requires_grad and torch.is_grad_enabled():
            return False
        # Logits for which the attached model has not run come from a copy, such as its EMA.
        are_foreign = features is None and self.tap is not None and self.tap.used
        return are_foreign or not self.classifier.training

    def inputs(self, logits: Tensor, features: Tensor | None) -> Tensor:
        """The features behind `logits`."""
        if features is None:
            if self.tap is None:
                raise ValueError(
                    "Pass features, or build the loss with ISDALoss.attach or ISDALoss.from_logits."
                )
            features = self.tap.features_of(logits)
        expected = (logits.shape[0], self.classifier.weight.shape[1])
        if features.shape[:2] != expected or logits.ndim not in (2, features.ndim):
            raise ValueError(
                f"features {tuple(features.shape)} do not fit logits {tuple(logits.shape)}: pass "
                f"the classifier's input for the same images, whose shape starts with {expected}."
            )
        return features

    def rows(self, features: Tensor, labels: Tensor, sampler: Sampler, step: int) -> Rows:
        """The features (P, A) of a sample of the pixels, in the order of the flat weight."""
        has_pixels = labels.ndim > 1 and not labels.is_floating_point()
        return sampler.rows(self._patches(features) if has_pixels else features, labels, step)

    def weight(self, with_gradient: bool = True) -> Tensor:
        """The classifier's weight as (C, A)."""
        weight = self.classifier.weight if with_gradient else self.classifier.weight.detach()
        return per_class(weight.flatten(1), 0)

    def moments(
        self, statistics: ClassStatistics, classes: Tensor | slice, with_gradient: bool
    ) -> tuple[Tensor, Tensor]:
        """The margins' variances (K, C) within K `classes`, and all classes' mean logits (C, C)."""
        weight, bias = self.weight(with_gradient), self.classifier.bias
        statistics.follow(weight.device, weight.dtype)
        weight = weight.to(statistics.mean.dtype)
        bias = None if bias is None else per_class(bias.detach(), 0).to(weight.dtype)
        centres = F.linear(statistics.mean, weight.detach(), bias)
        return margin_variances(weight, statistics.covariance, classes), centres

    def _patches(self, features: Tensor) -> Tensor:
        """A view (N, h, w, A, k, k), or its like in 3D, of what the classifier sees at a pixel."""
        layer = self.classifier
        if isinstance(layer, nn.Linear):
            return features.movedim(1, -1)
        padding = layer._reversed_padding_repeated_twice
        if any(padding):
            mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
            features = F.pad(features, padding, mode)
        for axis, (size, gap) in enumerate(zip(layer.kernel_size, layer.dilation, strict=True)):
            reach = (size - 1) * gap + 1
            features = features.unfold(2 + axis, reach, layer.stride[axis])[..., ::gap]
        return features.movedim(1, 1 + len(layer.kernel_size))
