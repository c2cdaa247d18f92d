"""How much augmentation moves the logits: variances of `(w_j − w_k)ᵀ a` within each class.

No gradient reaches a covariance, and no backward pass reads one, so the statistics may move on
before it runs.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def margin_variances(weight: Tensor, covariance: Tensor, classes: Tensor | slice) -> Tensor:
    """`(w_j − w_y)ᵀ Σ_y (w_j − w_y)` as (K, C), for the K `classes` y.

    Takes the weight (C, A) and every class's covariance, (C, A, A) or diagonal (C, A).
    """
    if covariance.ndim == 3:
        differences = weight - weight[classes, None]
        if not differences.requires_grad:  # A custom function costs more than a small product.
            return torch.bmm(differences, covariance[classes]).mul_(differences).sum(2)
        return _QuadraticForm.apply(differences, covariance[classes])
    # Multiplied out, which needs no K × C × A tensor. Centred, so that less cancels.
    weight, variances = weight - weight.mean(0), covariance[classes].clone()
    own = variances * weight[classes]
    own_variance = (own * weight[classes]).sum(1, keepdim=True)
    return variances @ weight.square().T - 2 * own @ weight.T + own_variance


class _QuadraticForm(torch.autograd.Function):
    """`dᵀ Σ d`, whose gradient for a symmetric Σ is `2 Σ d`."""

    @staticmethod
    def forward(ctx: Any, differences: Tensor, covariance: Tensor) -> Tensor:
        projected = torch.bmm(differences, covariance)
        ctx.save_for_backward(projected)
        return (differences * projected).sum(2)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.saved_tensors[0] * (2 * gradient)[..., None], None


def pair_variances(weight: Tensor, covariance: Tensor) -> Tensor:
    """`(w_j − w_k)ᵀ Σ (w_j − w_k)` as (K, C, C), for each of K covariances and all k and j."""
    weight = weight - weight.mean(0)
    if covariance.ndim == 2:
        products = (weight * covariance[:, None].clone()) @ weight.T
    else:
        half = (weight.detach() @ covariance) @ weight.T
        products = half + half.mT - half.detach()  # The value and the gradient of W Σ Wᵀ.
    own = products.diagonal(dim1=1, dim2=2)
    return own[:, :, None] + own[:, None] - 2 * products
