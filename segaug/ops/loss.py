"""Cross-entropy of upsampled logits, without ever holding them at full size."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from segaug.ops.backends import Backend, choose_backend
from segaug.ops.eager import eager
from segaug.ops.label_check import report_stray
from segaug.ops.labels import as_indices, ignored_label
from segaug.ops.problem import Problem, Sums


def cross_entropy(
    logits: Tensor,
    labels: Tensor,
    ignore_index: int | None = None,
    align_corners: bool = False,
    weight: Tensor | Sequence[float] | None = None,
    backend: Backend = "auto",
) -> Tensor:
    """`F.cross_entropy(F.interpolate(logits, mode="bilinear"), labels)` in one pass.

    Args:
        logits: (N, C, h, w) or (N, C).
        labels: (N, H, W) or (N,), of any integer type.
        ignore_index: The label that counts for nothing. By default 255; −100 if 255 is a class.
        weight: (C,) class weights.
        backend: `auto` is the Triton kernel on CUDA, unless torch must be deterministic.

    Returns:
        The weighted mean over counted pixels, in float32 or better; 0 if none counts.
    """
    ignore_index = ignored_label(ignore_index, logits.shape[1] if logits.ndim > 1 else 0)
    return mean_of(*loss_sums(logits, labels, None, weight, ignore_index, align_corners, backend))


def mean_of(loss: Tensor, weight: Tensor) -> Tensor:
    return loss / weight.masked_fill(weight == 0, 1)


@eager
def loss_sums(
    logits: Tensor,
    labels: Tensor,
    table: Tensor | None,
    weight: Tensor | Sequence[float] | None,
    ignore_index: int,
    align_corners: bool,
    backend: Backend,
) -> tuple[Tensor, Tensor]:
    """The summed loss of `upsample(logits) + table[labels]`, and the summed weight."""
    logits, labels = as_maps(logits, labels)
    if weight is not None:
        weight = class_weights(weight, logits.shape[1]).to(logits.device, non_blocking=True)
    if labels.numel() == 0:
        return logits.float().sum() * 0, torch.zeros((), device=logits.device)
    learns = logits.requires_grad or (table is not None and table.requires_grad)
    with_gradients = learns and torch.is_grad_enabled()
    problem = Problem(logits, labels, table, weight, ignore_index, align_corners, with_gradients)
    return _FusedLoss.apply(logits, table, problem, choose_backend(backend, problem))


def upsample(logits: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """Full-size logits in float32 or better, for the callers that cannot do without them."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if logits.shape[2:] == tuple(size):
        return logits
    return F.interpolate(logits, size, mode="bilinear", align_corners=align_corners)


def class_weights(weight: Tensor | Sequence[float], classes: int) -> Tensor:
    weight = torch.as_tensor(weight).detach()
    if weight.shape != (classes,):
        raise ValueError(
            f"weight has shape {tuple(weight.shape)}; give one per class, ({classes},)."
        )
    return weight if weight.is_floating_point() else weight.float()


def as_maps(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Logits (N, C, h, w) and labels (N, H, W); plain vectors become one image, one pixel wide."""
    labels = as_indices(labels)
    if logits.ndim == labels.ndim == 4 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if (logits.ndim, labels.ndim) not in ((4, 3), (2, 1)) or len(logits) != len(labels):
        raise ValueError(
            f"logits {tuple(logits.shape)} and labels {tuple(labels.shape)} do not fit: "
            "give (N, C, h, w) with (N, H, W), or (N, C) with (N,)."
        )
    if labels.device != logits.device:
        raise ValueError(
            f"labels are on {labels.device}; move them to the logits' {logits.device}."
        )
    if logits.ndim == 2:
        return logits.T[None, :, :, None], labels[None, :, None]
    return logits, labels


class _FusedLoss(torch.autograd.Function):
    """Gradients are formed in the forward pass, while a pixel's probabilities are at hand."""

    @staticmethod
    def forward(
        ctx: Any,
        logits: Tensor,
        table: Tensor | None,
        problem: Problem,
        compute: Callable[[Problem], Sums],
    ) -> tuple[Tensor, Tensor]:
        with torch.autocast(logits.device.type, enabled=False):
            sums = compute(problem)
        report_stray(sums.stray, logits.shape[1], problem.ignore_index)
        ctx.save_for_backward(sums.logits_gradient, sums.table_gradient)
        ctx.mark_non_differentiable(sums.weight)
        ctx.set_materialize_grads(False)
        return sums.loss.masked_fill(sums.stray.bool(), torch.nan), sums.weight

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        # Scaled in float32: the unscaled sums could overflow float16.
        scaled = [None if g is None or scale is None else g * scale for g in ctx.saved_tensors]
        return *scaled, None, None
