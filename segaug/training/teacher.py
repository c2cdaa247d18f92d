"""Learning from unlabelled images: a weak view teaches a strong view."""

import copy

import torch
from torch import Tensor, nn

from segaug.config.training import SemiConfig
from segaug.isda import ISDALoss
from segaug.models import Segmenter
from segaug.ops import loss_sums, mean_of
from segaug.ops.loss import upsample
from segaug.ops.ranks import mean_over_ranks


class Teacher(nn.Module):
    """A moving average of the model, which labels images for it."""

    def __init__(self, student: Segmenter, semi: SemiConfig, ignore_index: int) -> None:
        super().__init__()
        self.model = copy.deepcopy(student).eval().requires_grad_(False)
        self.semi, self.ignore_index = semi, ignore_index

    @torch.no_grad()
    def update_ema(self, student: Segmenter, steps_taught: int) -> None:
        # A copy until it teaches, and then at first a plain mean, so that it never lags far.
        decay = min(self.semi.teacher_decay, steps_taught / (steps_taught + 1))
        own, other = (
            [x for x in (*model.parameters(), *model.buffers()) if x.is_floating_point()]
            for model in (self.model, student)
        )
        torch._foreach_lerp_(own, other, 1 - decay)

    @torch.no_grad()
    def label(self, weak: Tensor, valid: Tensor) -> Tensor:
        """Pseudo-labels (N, H, W) for images (N, 3, H, W); doubt and padding are ignored."""
        height, width = valid.shape[1:]
        logits = self.model(weak)[0].logits
        logits = upsample(logits, self.model.padded_size((height, width)), self.model.align_corners)
        probability, labels = logits[..., :height, :width].softmax(1).max(1)
        return labels.masked_fill_((probability < self.semi.confidence) | ~valid, self.ignore_index)

    def loss(self, criterion: ISDALoss, logits: Tensor, labels: Tensor, valid: Tensor) -> Tensor:
        """The student's loss on pseudo-labels (N, H, W), averaged over all `valid` pixels.

        Dividing by the confident pixels alone would give a few early guesses the full weight.
        """
        settings = self.ignore_index, criterion.align_corners, criterion.backend
        total, _ = loss_sums(logits, labels, None, criterion.weight, *settings)
        loss = mean_of(total, mean_over_ranks(valid.sum()))
        if self.semi.consistency:
            size = logits.shape[2:]
            mask = nn.functional.interpolate((labels != self.ignore_index)[:, None].float(), size)
            loss = loss + self.semi.consistency * criterion.consistency(logits, mask[:, 0].bool())
        return self.semi.weight * loss
