"""The shapes that the losses take: vectors, sequences, images and volumes, with one logit or C."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from segaug.ops.label_check import whole_numbers
from segaug.ops.labels import as_indices


def class_count(outputs: int) -> int:
    """The classes that so many logits tell apart. One logit z stands for the two logits (0, z)."""
    return 2 if outputs == 1 else outputs


def per_class(values: Tensor, axis: int = 1) -> Tensor:
    """`values` with an entry for each class on `axis`: a single one gets a 0 before it."""
    if values.shape[axis] > 1:
        return values
    return torch.cat([torch.zeros_like(values), values], axis)


def hard_labels(logits: Tensor, labels: Tensor) -> Tensor:
    """`labels` as integers (N, ...) without a channel axis, checked against logits (N, C, ...)."""
    labels = as_indices(whole_numbers(labels) if logits.shape[1:2] == (1,) else labels)
    if labels.ndim == logits.ndim and labels.shape[1:2] == (1,):
        labels = labels[:, 0]
    if not 1 <= labels.ndim == logits.ndim - 1 <= 4 or logits.shape[0] != labels.shape[0]:
        raise ValueError(
            f"logits {tuple(logits.shape)} and labels {tuple(labels.shape)} do not fit: give "
            "(N, C, h, w) with (N, H, W), (N, C, d, h, w) with (N, D, H, W), or (N, C) with (N,)."
        )
    if labels.device != logits.device:
        raise ValueError(
            f"labels are on {labels.device}; move them to the logits' {logits.device}."
        )
    return labels


def as_images(logits: Tensor, labels: Tensor, align_corners: bool) -> tuple[Tensor, Tensor]:
    """The same pixels as logits (N, C, h, w) and labels (N, H, W), which the backends take."""
    if logits.ndim == 2:
        return logits.T[None, :, :, None], labels[None, :, None]
    if logits.ndim == 3:
        return logits[:, :, None], labels[:, None]
    if logits.ndim == 4:
        return logits, labels
    if logits.shape[2:] == labels.shape[1:]:
        return logits.flatten(2, 3), labels.flatten(1, 2)
    # Trilinear resizing is separable: the depth here, while the slices are small, and the rest
    # slice by slice in the backend.
    slices = upsample(logits, (labels.shape[1], *logits.shape[3:]), align_corners)
    return slices.transpose(1, 2).flatten(0, 1), labels.flatten(0, 1)


def upsample(logits: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """Full-size logits in float32 or better, for the callers that cannot do without them."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if logits.shape[2:] == tuple(size):
        return logits
    mode = ("linear", "bilinear", "trilinear")[len(size) - 1]
    return F.interpolate(logits, size, mode=mode, align_corners=align_corners)
