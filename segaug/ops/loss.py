"""Cross-entropy of upsampled logits, without ever holding them at full size."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from segaug.ops.backends import Backend, choose_backend
from segaug.ops.eager import eager, without_autocast
from segaug.ops.label_check import report_stray
from segaug.ops.labels import ignored_label, plain
from segaug.ops.problem import Problem, Sums
from segaug.ops.shapes import as_images, class_count, hard_labels


def cross_entropy(
    logits: Tensor,
    labels: Tensor,
    ignore_index: int | None = None,
    align_corners: bool = False,
    weight: Tensor | Sequence[float] | None = None,
    backend: Backend = "auto",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`F.cross_entropy(F.interpolate(logits, mode="bilinear"), labels)` in one pass.

    Args:
        logits: (N, C, h, w), (N, C, d, h, w) or (N, C). One logit z stands for the two (0, z).
        labels: (N, H, W), (N, D, H, W) or (N,), with or without a channel axis, of any integer
            type. For one logit they may be floats.
        ignore_index: The label that counts for nothing. By default 255; −100 if 255 is a class.
        weight: (C,) class weights.
        backend: `auto` is the Triton kernel on CUDA, unless torch must be deterministic.
        label_smoothing: From 0 to 1, as in `F.cross_entropy`.

    Returns:
        The weighted mean over counted pixels, in float32 or better; 0 if none counts.
    """
    ignore_index = ignored_label(ignore_index, logits.shape[1] if logits.ndim > 1 else 0)
    settings = ignore_index, align_corners, backend, checked_smoothing(label_smoothing)
    return mean_of(*loss_sums(logits, labels, None, weight, *settings))


def mean_of(loss: Tensor, weight: Tensor) -> Tensor:
    return loss / (weight + weight.logical_not())


@eager
def loss_sums(
    logits: Tensor,
    labels: Tensor,
    table: Tensor | None,
    weight: Tensor | Sequence[float] | None,
    ignore_index: int,
    align_corners: bool,
    backend: Backend,
    label_smoothing: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The summed loss of `upsample(logits) + table[labels]`, and the summed weight."""
    logits, labels = plain(logits), hard_labels(logits, labels)
    if weight is not None:
        weight = class_weights(weight, class_count(logits.shape[1]))
        weight = weight.to(logits.device, non_blocking=True)
    if labels.numel() == 0:
        return logits.float().sum() * 0, torch.zeros((), device=logits.device)
    logits, labels = as_images(logits, labels, align_corners)
    learns = logits.requires_grad or (table is not None and table.requires_grad)
    with_gradients = learns and torch.is_grad_enabled()
    problem = Problem(
        logits, labels, table, weight, ignore_index, align_corners, with_gradients, label_smoothing
    )
    return _FusedLoss.apply(logits, table, problem, choose_backend(backend, problem))


def checked_smoothing(label_smoothing: float) -> float:
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be between 0 and 1, not {label_smoothing}.")
    return float(label_smoothing)


def class_weights(weight: Tensor | Sequence[float], classes: int) -> Tensor:
    weight = torch.as_tensor(weight).detach()
    if weight.shape != (classes,):
        raise ValueError(
            f"weight has shape {tuple(weight.shape)}; give one per class, ({classes},)."
        )
    return weight if weight.is_floating_point() else weight.float()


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
        with without_autocast(logits.device):
            sums = compute(problem)
        report_stray(sums.stray, problem.classes, problem.ignore_index)
        ctx.save_for_backward(sums.logits_gradient, sums.table_gradient)
        ctx.mark_non_differentiable(sums.weight)
        ctx.set_materialize_grads(False)
        if logits.is_cuda:  # The error may come only from a later call.
            return sums.loss.masked_fill(sums.stray.bool(), torch.nan), sums.weight
        return sums.loss, sums.weight

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        # Scaled in float32: the unscaled sums could overflow float16.
        scaled = [None if g is None or scale is None else g * scale for g in ctx.saved_tensors]
        return *scaled, None, None
