"""The soft Dice loss."""

import torch
import torch.nn.functional as F
from torch import Tensor

SAMPLED_STRIDE = 4


def dice_loss(logits: Tensor, labels: Tensor, ignore_index: int) -> Tensor:
    """1 − Dice over the batch, averaged over the classes that it shows.

    Takes logits (N, C, h, w) and labels (N, H, W). Each logit meets the label under its centre.
    Of logits finer than stride 4, a random grid at that stride stands for all.
    """
    (height, width), device = logits.shape[2:], logits.device
    rows, columns = (
        (2 * torch.arange(few, device=device) + 1) * many // (2 * few)
        for few, many in zip((height, width), labels.shape[1:], strict=True)
    )
    if (every := min(SAMPLED_STRIDE * height // labels.shape[1], height, width)) > 1:
        top, left = torch.randint(every, (2,), device="cpu").tolist()
        logits = logits[..., top::every, left::every]
        rows, columns = rows[top::every], columns[left::every]
    labels = labels[:, rows[:, None], columns].long()
    counted = (labels != ignore_index)[:, None]
    truth = torch.zeros_like(logits, dtype=torch.float32)
    truth.scatter_(1, labels[:, None] * counted, counted.float())
    probabilities = F.softmax(logits, 1, dtype=torch.float32)

    overlap, pixels = (probabilities * truth).sum((0, 2, 3)), truth.sum((0, 2, 3))
    predicted = (probabilities * counted).sum((0, 2, 3))
    losses, shown = 1 - (2 * overlap + 1) / (predicted + pixels + 1), pixels > 0
    return (losses * shown).sum() / shown.sum().clamp(min=1)
