"""The sampled loss that ISDA bounds: slow, and the reference that the bound is held against."""

import torch
import torch.nn.functional as F
from torch import Tensor

from segaug.isda.loss import ISDALoss
from segaug.ops import mean_of
from segaug.ops.eager import without_autocast
from segaug.ops.labels import check_labels, class_indices
from segaug.ops.shapes import per_class, upsample

NOISE_AT_ONCE = 1 << 22


def explicit_loss(
    criterion: ISDALoss,
    logits: Tensor,
    labels: Tensor,
    samples: int,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Mean cross-entropy over `samples` features per pixel, drawn from `N(feature, λ Σ_y)`.

    Takes logits (N, C, ...) and hard labels (N, ...), as the criterion does. It uses the
    criterion's statistics, λ, class weights and label smoothing as they stand, and changes
    nothing. To train on it, call `criterion.observe(logits, labels, features)` first.
    """
    if samples < 1:
        raise ValueError(f"samples must be at least 1, not {samples}.")
    source = criterion.feature_source("explicit_loss")
    logits, labels = criterion.checked(logits, labels, hard=True)
    check_labels(labels, criterion.num_classes, criterion.ignore_index)
    z = upsample(per_class(logits), labels.shape[1:], criterion.align_corners)
    z = z.movedim(1, -1).flatten(0, -2)
    weight = None if criterion.weight is None else criterion.weight.to(z.dtype)
    labels = class_indices(labels, criterion.num_classes, criterion.ignore_index).flatten()
    strengths = criterion.class_strengths()
    loss, total = z[:0].sum(), z.new_zeros(())

    with without_autocast(z.device):
        for y in labels[labels < criterion.num_classes].unique().tolist():
            pixels = z[labels == y]
            spread = _spread(source.weight(), criterion.statistics.covariance[y])
            spread = (strengths[y].clamp(min=1e-30).sqrt() * spread).to(z.dtype)
            at_once = max(NOISE_AT_ONCE // (len(pixels) * max(spread.shape)), 1)
            for done in range(0, samples, at_once):
                shape = (min(at_once, samples - done), len(pixels), len(spread))
                noise = torch.randn(shape, generator=generator, device=z.device, dtype=z.dtype)
                drawn = (pixels + noise @ spread).flatten(0, 1)
                loss = loss + F.cross_entropy(
                    drawn,
                    labels.new_full((len(drawn),), y),
                    weight,
                    reduction="sum",
                    label_smoothing=criterion.label_smoothing,
                )
            total += len(pixels) * (1 if weight is None else weight[y])
    return mean_of(loss / samples, total)


def _spread(weight: Tensor, covariance: Tensor) -> Tensor:
    """The map (A, C) from standard noise to the logits of feature noise with this covariance."""
    weight = weight.T.double()
    if covariance.ndim == 1:
        return covariance.double().sqrt()[:, None] * weight
    # Unlike a Cholesky factor, this root exists for singular covariances too.
    variances, axes = torch.linalg.eigh(covariance.double())
    return (axes * variances.clamp(min=0).sqrt()).T @ weight
