"""The sampled loss that ISDA bounds: slow, and the reference that the bound is held against."""

import torch
import torch.nn.functional as F
from torch import Tensor

from segaug.isda.loss import ISDALoss
from segaug.ops.labels import check_labels, class_indices
from segaug.ops.loss import as_maps, mean_of, upsample

NOISE_AT_ONCE = 1 << 22


def explicit_loss(
    criterion: ISDALoss,
    logits: Tensor,
    labels: Tensor,
    samples: int,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Mean cross-entropy over `samples` features per pixel, drawn from `N(feature, λ Σ_y)`.

    Takes logits (N, C, h, w) with labels (N, H, W), or (N, C) with (N,). It uses the criterion's
    statistics, λ and class weights as they stand, and changes nothing. To train on it, call
    `criterion.observe(logits, labels, features)` first.
    """
    if samples < 1:
        raise ValueError(f"samples must be at least 1, not {samples}.")
    logits, labels = as_maps(logits, labels)
    check_labels(labels, criterion.num_classes, criterion.ignore_index)
    criterion.statistics.follow(logits.device, logits.dtype)
    z = upsample(logits, labels.shape[1:], criterion.align_corners).movedim(1, -1).flatten(0, 2)
    labels = class_indices(labels, criterion.num_classes, criterion.ignore_index).flatten()
    strengths = criterion.class_strengths()
    loss, total = z[:0].sum(), z.new_zeros(())

    with torch.autocast(z.device.type, enabled=False):
        for y in labels[labels < criterion.num_classes].unique().tolist():
            pixels = z[labels == y]
            spread = _spread(criterion.classifier.weight, criterion.statistics.covariance[y])
            spread = (strengths[y].clamp(min=1e-30).sqrt() * spread).to(z.dtype)
            weight = 1.0 if criterion.weight is None else float(criterion.weight[y])
            at_once = max(NOISE_AT_ONCE // (len(pixels) * max(spread.shape)), 1)
            for done in range(0, samples, at_once):
                shape = (min(at_once, samples - done), len(pixels), len(spread))
                noise = torch.randn(shape, generator=generator, device=z.device, dtype=z.dtype)
                log_p = F.log_softmax(pixels + noise @ spread, dim=2)
                loss = loss - weight * log_p[..., y].sum() / samples
            total += weight * len(pixels)
    return mean_of(loss, total)


def _spread(weight: Tensor, covariance: Tensor) -> Tensor:
    """The map (A, C) from standard noise to the logits of feature noise with this covariance."""
    weight = weight.flatten(1).T.double()
    if covariance.ndim == 1:
        return covariance.double().sqrt()[:, None] * weight
    # Unlike a Cholesky factor, this root exists for singular covariances too.
    variances, axes = torch.linalg.eigh(covariance.double())
    return (axes * variances.clamp(min=0).sqrt()).T @ weight
