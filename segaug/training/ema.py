"""An exponential moving average of a model."""

import copy

import torch
from torch import Tensor, nn

from segaug.models import Segmenter
from segaug.models.segmenter import drop_cached


class Ema(nn.Module):
    def __init__(self, source: Segmenter, decay: float) -> None:
        super().__init__()
        self.model = copy.deepcopy(source).eval().requires_grad_(False)
        self.decay = decay

    @torch.no_grad()
    def update(self, source: Segmenter, most_decay: float, applied: Tensor) -> None:
        """Move towards `source`, unless the scalar `applied` is False.

        Early on, a low `most_decay` keeps the average from lagging far behind.
        """
        weights = zip(self.model.parameters(), source.parameters(), strict=True)
        buffers = zip(self.model.buffers(), source.buffers(), strict=True)
        pairs: list[tuple[Tensor, Tensor]] = [pair for pair in weights if pair[1].requires_grad]
        pairs += [pair for pair in buffers if pair[1].is_floating_point()]
        own, other = zip(*pairs, strict=True)
        share = 1 - min(self.decay, most_decay)
        if applied.is_cuda:  # Asking for `applied` would make the host wait.
            gaps = torch._foreach_sub(other, own)
            torch._foreach_mul_(gaps, applied * share)
            torch._foreach_add_(own, gaps)
        elif applied:
            torch._foreach_lerp_(own, other, share)
        drop_cached(self.model)
