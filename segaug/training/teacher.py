"""Learning from unlabelled images: a weak view teaches a strong view."""

import torch
from torch import Tensor, nn

from segaug.isda import ISDALoss
from segaug.mixing import Mixer
from segaug.models import Segmenter
from segaug.models.segmenter import drop_cached
from segaug.ops import loss_sums, mean_of
from segaug.ops.ranks import mean_over_ranks
from segaug.ops.shapes import upsample
from segaug.training.ema import Ema


class Teacher(Ema):
    """An EMA of the model, which labels images for it from `first_step` on."""

    def __init__(
        self,
        student: Segmenter,
        decay: float,
        mix: Mixer,
        *,
        first_step: int,
        weight: float,
        confidence: float,
        consistency: float,
        class_weights: bool,
        ignore_index: int,
    ) -> None:
        super().__init__(student, decay)
        self.mix, self.first_step, self.ignore_index = mix, first_step, ignore_index
        self.weight, self.confidence, self.consistency = weight, confidence, consistency
        self.class_weights = class_weights

    def start_from(self, student: Segmenter) -> None:
        self.model.load_state_dict(student.state_dict())
        drop_cached(self.model)

    @torch.no_grad()
    def label(self, weak: Tensor, valid: Tensor, tokens: Tensor | None = None) -> Tensor:
        """Pseudo-labels (N, H, W) for images (N, K, H, W); doubt and padding are ignored."""
        height, width = valid.shape[1:]
        if tokens is None:
            heads, size = self.model(weak), self.model.padded_size((height, width))
        else:
            heads, size = self.model(weak, tokens), (height, width)
        logits = upsample(heads[0].logits, size, self.model.align_corners)
        probability, labels = logits[..., :height, :width].softmax(1).max(1)
        # Written so that the NaN of an overflow is not confident either.
        return labels.masked_fill_(~((probability >= self.confidence) & valid), self.ignore_index)

    def loss(self, criterion: ISDALoss, logits: Tensor, labels: Tensor, valid: Tensor) -> Tensor:
        """The student's loss on pseudo-labels (N, H, W), averaged over all `valid` pixels.

        Dividing by the confident pixels alone would give a few early guesses the full weight.
        """
        settings = self.ignore_index, criterion.align_corners, criterion.backend
        weight = criterion.weight if self.class_weights else None
        total, _ = loss_sums(logits, labels, None, weight, *settings)
        loss = mean_of(total, mean_over_ranks(valid.sum()))
        if self.consistency:
            size = logits.shape[2:]
            mask = nn.functional.interpolate((labels != self.ignore_index)[:, None].float(), size)
            loss = loss + self.consistency * criterion.consistency(logits, mask[:, 0].bool())
        return self.weight * loss
