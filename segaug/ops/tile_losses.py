"""The loss and the gradient of one tile of pixels, in plain torch.

A tile is (images, classes, pixels): every reduction over classes is then a sum of whole vectors.
Labels are floats, which torch vectorises; its boolean kernels are scalar.

A pixel with label y has the targets `q = own · onehot(y) + spread`, where `own` is its class weight
less the smoothing, and `spread` is the smoothing. Its loss is `−Σ q_j log p_j`, and its gradient
`mass · p − q` with `mass = Σ q_j`.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from segaug.ops.problem import Problem

LOG2_E = math.log2(math.e)  # On AMD processors, torch's exp2 is four times as fast as its exp.


class Scratch:
    """Memory that every tile uses again.

    Each thread then finds its share in its own cache. Fresh memory has often just been another
    core's, and fetching it from there can cost more than the arithmetic.
    """

    def __init__(self) -> None:
        self._flat: Tensor | None = None

    def __call__(self, like: Tensor, *shape: int) -> Tensor:
        size = math.prod(shape)
        if self._flat is None or self._flat.shape[0] < size:
            self._flat = like.new_empty(size + size // 16)  # Tiles differ by a row or a column.
        return self._flat[:size].view(shape)


class TileLoss(ABC):
    def __init__(self, problem: Problem, dtype: torch.dtype) -> None:
        self.problem, self.spread = problem, problem.spread(dtype)
        self.table = None if problem.table is None else problem.table.to(dtype)
        self.table_gradient = None
        if problem.with_table_gradient:
            # Millions of small terms land on one entry: in float32 they would be off by 0.1%.
            shape = problem.classes, problem.classes
            self.table_gradient = problem.logits.new_zeros(shape, dtype=torch.float64).T

    @abstractmethod
    def __call__(self, z: Tensor, labels: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
        """Each pixel's loss and weight. If gradients are wanted, they overwrite the logits `z`.

        `labels` and `counted` are (images, 1, pixels). An ignored pixel has 0 in both.
        """

    def weights(self, labels: Tensor, counted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each pixel's class weight, `own` and `mass`."""
        weight = counted
        if self.problem.weight is not None:
            by_class = self.problem.weight.to(counted.dtype).expand(len(labels), 1, -1)
            weight = by_class.gather(2, labels.long()).mul_(counted)
        if self.spread is None:
            return weight, weight, weight
        own = weight * (1 - self.problem.label_smoothing)
        return weight, own, own.addcmul(counted, self.spread.sum())


class SoftmaxLoss(TileLoss):
    def __init__(self, problem: Problem, dtype: torch.dtype) -> None:
        super().__init__(problem, dtype)
        # Transposed, so that one column is one label's shift.
        self.shifts = None if self.table is None else self.table.T.contiguous()
        self.scratch = Scratch()

    def __call__(self, z: Tensor, labels: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
        target = labels.long()
        weight, own, mass = self.weights(target, counted)
        if self.shifts is not None:
            shifts = self.shifts.expand(z.shape[0], -1, -1)
            z += torch.gather(shifts, 2, target.expand_as(z), out=self.scratch(z, *z.shape))
        z -= z.amax(1, keepdim=True)
        target_logits = z.gather(1, target).mul_(own)
        if self.spread is not None:
            target_logits.addcmul_(self.spread[None] @ z, counted)
        total = z.mul_(LOG2_E).exp2_().sum(1, keepdim=True)
        losses = total.log().mul_(mass).sub_(target_logits)

        if self.problem.with_gradients:
            z *= torch.div(mass, total, out=total)
            z.scatter_add_(1, target, own.neg())
            if self.spread is not None:
                z.addcmul_(self.spread[:, None], counted, value=-1)
        if self.table_gradient is not None:
            by_class = z.transpose(0, 1).to(torch.float64, memory_format=torch.contiguous_format)
            places = target.view(1, -1).expand(len(by_class), -1)
            self.table_gradient.T.scatter_add_(1, places, by_class.flatten(1))
        return losses, weight


class SigmoidLoss(TileLoss):
    """Two classes, from the one logit `z_1 − z_0`: half the pixels to resize, and no reductions."""

    def __call__(self, z: Tensor, labels: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
        weight, own, mass = self.weights(labels, counted)
        if self.table is not None:
            shifts = self.table.diff()
            z.add_(shifts[0]).addcmul_(labels, shifts.diff(dim=0))
        positive = labels if own is counted else labels * own  # q_1.
        if self.spread is not None:
            positive.addcmul_(counted, self.spread[1])
        # log(1 + e^z) = max(z, 0) − log sigmoid(|z|), at a tenth of the cost of torch's softplus.
        losses = z.relu().sub_(z.abs().sigmoid_().log_()).mul_(mass)
        losses.addcmul_(z, positive, value=-1)

        if self.problem.with_gradients:
            z.sigmoid_().mul_(mass).sub_(positive)
        if self.table_gradient is not None:
            by_label = torch.stack([(z * (1 - labels)).sum(), (z * labels).sum()])
            self.table_gradient += torch.stack([-by_label, by_label], 1)
        return losses, weight
