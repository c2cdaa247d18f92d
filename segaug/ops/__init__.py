"""Tensor operations behind the losses."""

from segaug.ops.backends import Backend
from segaug.ops.loss import cross_entropy, loss_sums, mean_of

__all__ = ["Backend", "cross_entropy", "loss_sums", "mean_of"]
