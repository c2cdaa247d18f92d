"""The loss on labelled images: ISDA on every head, class weights, Dice and OHEM."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from segaug.isda import ISDALoss
from segaug.models.segmenter import Head
from segaug.ops.ranks import sum_over_ranks
from segaug.ops.shapes import upsample
from segaug.training.dice import dice_loss


class HardPixels(NamedTuple):
    """Online hard example mining."""

    probability: float
    """Pixels whose true class is likelier than this are left out."""
    at_least: int


class Objective(nn.Module):
    """`criteria` has a loss for each head. Dice and OHEM apply to the first head alone."""

    def __init__(
        self,
        criteria: list[ISDALoss],
        aux_weight: float = 0.0,
        dice: float = 0.0,
        hard_pixels: HardPixels | None = None,
    ) -> None:
        super().__init__()
        self.criteria, self.aux_weight = criteria, aux_weight
        self.dice, self.hard_pixels = dice, hard_pixels
        self.heads = nn.ModuleList(criteria)  # Puts their statistics into the checkpoint.
        self.ignore_index, self.augments = (
            criteria[0].ignore_index,
            criteria[0].strength.level(1) > 0,
        )

    def forward(self, heads: list[Head], labels: Tensor) -> Tensor:
        """The loss of all heads, for labels (N, H, W) at the model's padded size."""
        for criterion, head in zip(self.criteria, heads, strict=True) if self.augments else ():
            criterion.observe(head.logits, labels, head.features)
        logits = heads[0].logits
        mined = self._hard(logits, labels, self.hard_pixels) if self.hard_pixels else labels
        loss = self.criteria[0].bound(logits, mined)
        if self.dice:
            loss = loss + self.dice * dice_loss(logits, labels, self.ignore_index)
        for criterion, head in zip(self.criteria[1:], heads[1:], strict=True):
            loss = loss + self.aux_weight * criterion.bound(head.logits, labels)
        return loss

    def statistics(self) -> Iterator[Tensor]:
        """What a call changes."""
        for criterion in self.criteria if self.augments else ():
            criterion.statistics.follow(criterion.classifier.weight.device, torch.float32)
            yield from criterion.statistics.tensors().values()

    def shares(self, parts: Sequence[Tensor]) -> Tensor:
        """How much of the whole batch's weight lies in each of these parts of the labels."""
        assert self.criteria[0].weight is not None
        weight = F.pad(self.criteria[0].weight, (0, 1))  # Ignored pixels land on this 0.
        sums = torch.stack([weight[part.long().clamp(max=len(weight) - 1)].sum() for part in parts])
        return sum_over_ranks(sums) / sums.sum().clamp(min=torch.finfo(sums.dtype).tiny)

    @torch.no_grad()
    def _hard(self, logits: Tensor, labels: Tensor, hard: HardPixels) -> Tensor:
        """`labels` with the easy pixels ignored."""
        ignored = labels == self.ignore_index
        targets = labels.masked_fill(ignored, 0)[:, None]
        # Image by image, so that the full-size logits of the batch never exist.
        probabilities = torch.cat(
            [
                upsample(image, labels.shape[1:], self.criteria[0].align_corners)
                .softmax(1)
                .gather(1, target.long())[0]
                for image, target in zip(logits.split(1), targets.split(1), strict=True)
            ]
        ).masked_fill_(ignored, 2)
        least = min(hard.at_least, probabilities.numel())
        hardest = probabilities.flatten().topk(least, largest=False, sorted=False).values
        limit = hardest.max().clamp(min=hard.probability)
        return labels.masked_fill(probabilities > limit, self.ignore_index)
