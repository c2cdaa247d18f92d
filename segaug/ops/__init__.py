"""Tensor operations behind the losses."""

from segaug.ops.loss import Backend, cross_entropy, loss_sums, mean_of

__all__ = ["Backend", "cross_entropy", "loss_sums", "mean_of"]
