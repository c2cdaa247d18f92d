"""How much augmentation moves the logits: variances of `(w_j − w_k)ᵀ a` within each class."""

import torch
from torch import Tensor

# Up to this many numbers, a GPU computes every class's row rather than ask which are needed.
ALL_ROWS_UP_TO = 1 << 26


def margin_variances(weight: Tensor, covariance: Tensor, classes: Tensor) -> Tensor:
    """`(w_j − w_y)ᵀ Σ_y (w_j − w_y)` as (K, C), for weight (C, A) and the K `classes` y.

    `covariance` holds their Σ: (K, A, A), or (K, A) if diagonal. No gradient reaches it, and the
    backward pass does not read it, so it may change in the meantime.
    """
    if covariance.ndim == 2:
        weight = weight - weight.mean(0)  # Only differences count; small terms cancel less.
        own = covariance.clone() * weight[classes]
        own_variance = (own * weight[classes]).sum(1, keepdim=True)
        return covariance.clone() @ weight.square().T - 2 * own @ weight.T + own_variance
    differences = weight - weight[classes, None]
    # With Σ symmetric and constant, this has the value dᵀΣd and its gradient 2Σd.
    projected = differences.detach() @ covariance
    return ((2 * differences - differences.detach()) * projected).sum(2)


def pair_variances(weight: Tensor, covariance: Tensor) -> Tensor:
    """`(w_j − w_k)ᵀ Σ (w_j − w_k)` as (K, C, C), for each of K covariances and all k and j."""
    weight = weight - weight.mean(0)
    if covariance.ndim == 2:
        products = (weight * covariance[:, None].clone()) @ weight.T
    else:
        half = (weight.detach() @ covariance) @ weight.T
        products = half + half.mT - half.detach()
    own = products.diagonal(dim1=1, dim2=2)
    return own[:, :, None] + own[:, None] - 2 * products


def balance_factors(seen: Tensor, balance: float) -> Tensor:
    """Factors (C,) proportional to `share^−balance` that average 1 over pixels."""
    share = seen / seen.sum().clamp(min=1e-30)
    # Classes rarer than this floor share one factor, so that stray pixels upset nothing.
    factors = share.clamp(min=0.02 / len(seen)) ** -balance
    return factors / (factors * share).sum().clamp(min=1)


def log_expected_odds(logits: Tensor, shifts: Tensor) -> Tensor:
    """`log Σ_j softmax(z)_j exp(shifts[k, j])` as (..., P, C), for z (..., P, C).

    One matrix product with `shifts` (..., C, C) stands in for a P × C × C tensor. float64 gives
    the exponentials room for any shift that a sound run meets.
    """
    largest = shifts.detach().amax(-1, keepdim=True).double()
    odds = logits.double().softmax(-1) @ (shifts - largest).exp().mT
    return odds.clamp(min=torch.finfo(odds.dtype).tiny).log() + largest.mT
