"""Checking label tensors."""

import torch
from torch import Tensor


def ignored_label(ignore_index: int | None, num_classes: int | None) -> int:
    """`ignore_index` or, by default, 255. Where 255 is a class, the default is torch's −100."""
    if ignore_index is not None:
        return ignore_index
    return -100 if (num_classes or 0) > 255 else 255


def plain(values: Tensor) -> Tensor:
    """`values` without a subclass: MONAI's `MetaTensor` refuses most ways to slice a batch."""
    return values if type(values) is Tensor else torch.as_tensor(values).as_subclass(Tensor)


def as_indices(labels: Tensor, name: str = "labels") -> Tensor:
    """`labels` in an integer type that all of torch's operations support."""
    labels = plain(labels)
    if labels.is_floating_point():
        raise ValueError(
            f"{name} must hold integer class indices, not {labels.dtype}: use .long()."
        )
    if labels.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return labels.long()
    return labels.to(torch.uint8) if labels.dtype == torch.bool else labels


def are_soft(logits: Tensor, labels: Tensor) -> bool:
    """Whether `labels` are distributions (N, C) over the classes of `logits` (N, C)."""
    fits = logits.ndim == 2 and labels.shape == logits.shape and logits.shape[1] > 1
    return fits and labels.is_floating_point()


def is_ignored(labels: Tensor, ignore_index: int | None) -> Tensor:
    # A comparison would wrap -100 to 156 for uint8 labels.
    limits = torch.iinfo(labels.dtype)
    if ignore_index is None or not limits.min <= ignore_index <= limits.max:
        return torch.zeros_like(labels, dtype=torch.bool)
    return labels == ignore_index


def class_indices(labels: Tensor, num_classes: int, ignore_index: int) -> Tensor:
    """int64 labels in which `num_classes` stands for whatever is ignored or no class."""
    labels = labels.long()
    is_class = (labels >= 0) & (labels < num_classes) & (labels != ignore_index)
    return labels.where(is_class, num_classes)


def present_classes(labels: Tensor, num_classes: int, ignore_index: int) -> Tensor:
    """The classes (K,) in hard labels or soft ones (N, C). On a GPU this waits for the device."""
    if labels.is_floating_point():
        return labels.sum(0).nonzero()[:, 0]
    pixels = class_indices(labels, num_classes, ignore_index).flatten().bincount()
    return pixels[:num_classes].nonzero()[:, 0]


def first_stray(labels: Tensor, num_classes: int, ignore_index: int | None) -> Tensor:
    """A scalar: some label that is neither a class nor ignored, or 0 if there is none."""
    if labels.numel() == 0:
        return labels.new_zeros(())
    lowest, highest = labels.masked_fill(is_ignored(labels, ignore_index), 0).aminmax()
    return torch.where(highest.long() >= num_classes, highest, lowest.clamp(max=0))


def check_labels(
    labels: Tensor, num_classes: int, ignore_index: int | None, name: str = "labels"
) -> None:
    """Raise unless every value is a class or ignored. On a GPU this waits for the device."""
    if stray := int(first_stray(labels, num_classes, ignore_index)):
        raise stray_label_error(stray, num_classes, ignore_index, name)


def stray_label_error(
    value: float, num_classes: int, ignore_index: int | None, name: str = "labels"
) -> ValueError:
    ignored = "" if ignore_index is None else f" and {ignore_index} is ignored"
    return ValueError(
        f"Found the value {value:.0f} in {name}, but the classes are 0 to {num_classes - 1}"
        f"{ignored}. Correct the value, the number of classes or ignore_index."
    )
