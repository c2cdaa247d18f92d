"""Undoing what a failed step's forward pass did to running statistics, without a wait."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor


class Snapshot:
    """Copies of some tensors, joined by type so that a GPU needs few launches."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        by_type = defaultdict(list)
        for tensor in tensors:
            if tensor.is_contiguous():  # Running statistics are; a broadcast constant is not.
                by_type[tensor.dtype, tensor.device].append(tensor.view(-1))
        self._groups = [(group, torch.cat(group)) for group in by_type.values()]

    def has_overflowed(self) -> Tensor | bool:
        """Whether a value that was finite is so no longer."""
        overflowed: Tensor | bool = False
        for group, saved in self._groups:
            if saved.is_floating_point():
                overflowed = (saved.isfinite() > torch.cat(group).isfinite()).any() | overflowed
        return overflowed

    @torch.no_grad()
    def restore_unless(self, keep: Tensor) -> None:
        if keep.is_cpu and keep:
            return
        for group, saved in self._groups:
            torch.where(keep, torch.cat(group), saved, out=saved)
            torch._foreach_copy_(group, saved.split([len(tensor) for tensor in group]))
