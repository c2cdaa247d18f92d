"""The loss on labelled images: ISDA on every head, class weights and hard-pixel mining."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from segaug.config import Config
from segaug.config.training import LossConfig
from segaug.data import ClassMap
from segaug.errors import UserError
from segaug.isda import ISDALoss
from segaug.models import Segmenter
from segaug.models.segmenter import Head
from segaug.ops.loss import upsample
from segaug.ops.ranks import sum_over_ranks


def class_weights(loss: LossConfig, pixels: np.ndarray) -> Tensor:
    """Weights (C,) that average 1 over the training pixels, whose counts are `pixels` (C,)."""
    share = pixels / pixels.sum()
    if loss.class_weights == "auto":
        # A class of a few stray pixels must not outweigh the rest.
        weights = share.clip(min=1e-3 / len(share)) ** -loss.weight_power
    else:
        weights = np.array(loss.class_weights or [1.0] * len(share))
    if len(weights) != len(share) or not weights @ share > 0:
        raise UserError(
            f"loss.class_weights has {len(weights)} values. Give one for each of the "
            f"{len(share)} classes, not all 0; or `auto`, or `none`."
        )
    return torch.tensor(weights / (weights @ share), dtype=torch.float32)


class Objective(nn.Module):
    def __init__(self, config: Config, model: Segmenter, classes: ClassMap, weight: Tensor) -> None:
        super().__init__()
        self.loss, self.ignore_index, self.weight = config.loss, classes.ignore_index, weight
        self.head_weights = [1.0, config.model.aux_weight]
        self.augments = config.isda.is_on
        # The loss counts its calls, and an accumulated step makes several.
        calls, settings = config.train.accumulate, config.isda.model_dump()
        settings["memory"] = config.isda.memory and config.isda.memory * calls
        if not self.augments:
            settings["covariance"] = "diagonal"  # It stays empty, so let it be small.
        try:
            self.criteria = [
                ISDALoss(
                    classifier,
                    config.train.steps * calls,
                    ignore_index=classes.ignore_index,
                    align_corners=model.align_corners,
                    weight=weight,
                    **settings,
                )
                for classifier in model.classifiers
            ]
        except ValueError as error:
            raise UserError(
                str(error).replace('covariance="diagonal"', "isda.covariance=diagonal")
            ) from None
        self.heads = nn.ModuleList(self.criteria)  # Puts their statistics into the checkpoint.

    def forward(self, heads: list[Head], labels: Tensor) -> Tensor:
        """The loss of all heads, for labels (N, H, W) at the model's padded size."""
        losses = []
        for index, (criterion, head) in enumerate(zip(self.criteria, heads, strict=True)):
            if self.augments:
                criterion.observe(head.logits, labels, head.features)
            mined = index == 0 and self.loss.hard_pixels is not None
            loss = criterion.bound(
                head.logits, self._hard(head.logits, labels) if mined else labels
            )
            losses.append(self.head_weights[index] * loss if index else loss)
        return sum(losses[1:], losses[0])

    def shares(self, parts: tuple[Tensor, ...]) -> Tensor:
        """How much of the whole batch's weight lies in each of these parts of the labels."""
        weight = F.pad(self.weight, (0, 1))  # Ignored pixels land on this 0.
        sums = torch.stack(
            [weight[part.long().clamp(max=len(self.weight))].sum() for part in parts]
        )
        return sum_over_ranks(sums) / sums.sum().clamp(min=torch.finfo(sums.dtype).tiny)

    @torch.no_grad()
    def _hard(self, logits: Tensor, labels: Tensor) -> Tensor:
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
        least = min(self.loss.hard_pixels_min, probabilities.numel())
        hardest = probabilities.flatten().topk(least, largest=False, sorted=False).values
        limit = hardest.max().clamp(min=self.loss.hard_pixels)
        return labels.masked_fill(probabilities > limit, self.ignore_index)
