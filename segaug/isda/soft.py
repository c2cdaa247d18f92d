"""The bound for a distribution over classes in place of a label: soft labels and predictions.

Both weigh `log Σ_j exp(z_j − z_k + shift[k, j])` over k. That is `−log softmax(z)_k` plus what
`log_expected_odds` gives, in which a matrix product stands in for a pixels × C × C tensor.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from segaug.isda.blocks import group_by_class
from segaug.ops import mean_of


def log_expected_odds(logits: Tensor, shifts: Tensor) -> Tensor:
    """`log Σ_j softmax(z)_j exp(shifts[k, j])` as (..., P, C), for shifts (..., C, C)."""
    # float64 gives the exponentials room for any shift that a sound run meets.
    largest = shifts.detach().amax(-1, keepdim=True).double()
    odds = logits.double().softmax(-1) @ (shifts - largest).exp().mT
    return odds.clamp(min=torch.finfo(odds.dtype).tiny).log() + largest.mT


def soft_label_sums(
    logits: Tensor, labels: Tensor, table: Tensor | None, weight: Tensor | None, smoothing: float
) -> tuple[Tensor, Tensor]:
    """The summed loss and weight of logits (N, C) under soft labels (N, C).

    Each class k adds, in proportion to its label, the loss that the hard label k would give.
    """
    dtype = torch.promote_types(logits.dtype, torch.float32)
    logits, labels = logits.to(dtype), labels.to(dtype)
    weight = logits.new_ones(logits.shape[1]) if weight is None else weight.to(dtype)
    bounds = -logits.log_softmax(1)
    if table is not None:
        bounds = bounds + log_expected_odds(logits, table).to(dtype)
    losses = weight * bounds
    if smoothing:
        # Under the label k, the loss of the target j is `bounds[k] + z_k − z_j − table[k, j]`.
        spread = (bounds + logits) * weight.mean() - (logits * weight).mean(1, keepdim=True)
        if table is not None:
            spread = spread - (table.to(dtype) * weight).mean(1)
        losses = losses.lerp(spread, smoothing)
    return (labels * losses).sum(), (labels.detach() * weight).sum()


def consistency_bound(
    logits: Tensor, mask: Tensor | None, shifts_of: Callable[[Tensor], Tensor]
) -> Tensor:
    """The mean bound on the KL divergence for logits (P, C), where `mask` (P,) is True.

    `shifts_of` maps predicted classes (B,) to their shifts (B, C, C). Under the weights
    `p = softmax(z)`, the `−log softmax(z)_k` cancel the entropy in value and in gradient.
    """
    classes, predicted = logits.shape[1], logits.argmax(1)
    blocks = group_by_class(predicted if mask is None else predicted.where(mask, classes), classes)
    rows = logits.index_select(0, blocks.rows.flatten()).view(*blocks.rows.shape, classes)
    bounds = rows.detach().double().softmax(2) * log_expected_odds(rows, shifts_of(blocks.classes))
    return mean_of(bounds.sum(2).where(blocks.filled, 0).sum(), blocks.filled.sum())
