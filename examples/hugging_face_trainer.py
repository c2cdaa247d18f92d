"""ISDA as the loss of the Hugging Face `Trainer`. Needs `pip install transformers accelerate`."""

from tempfile import TemporaryDirectory

import torch
import torch.nn.functional as F
from shapes import NAMES, draw_shapes
from torch import Tensor
from torch.utils.data import StackDataset
from transformers import (
    SegformerConfig,
    SegformerForSemanticSegmentation,
    Trainer,
    TrainingArguments,
)
from transformers.modeling_outputs import SemanticSegmenterOutput

import segaug

STEPS, ACCUMULATION = 60, 1

criterion = segaug.ISDALoss.from_logits(len(NAMES), total_steps=STEPS * ACCUMULATION)


def isda_loss(outputs: SemanticSegmenterOutput, labels: Tensor, **_: object) -> Tensor:
    loss = criterion(outputs.logits, labels)  # The logits are at stride 4; the loss upsamples them.
    # In training, the Trainer leaves this division to a loss of one's own.
    return loss / ACCUMULATION if loss.requires_grad else loss


def shapes(count: int) -> StackDataset:
    images, masks = draw_shapes(count, side=64)
    return StackDataset(pixel_values=images, labels=masks)


def miou(trainer: Trainer, dataset: StackDataset) -> float:
    logits, masks = map(torch.from_numpy, trainer.predict(dataset)[:2])
    matrix = segaug.ConfusionMatrix(len(NAMES))
    matrix.update(F.interpolate(logits, masks.shape[1:], mode="bilinear").argmax(1), masks)
    return matrix.miou()


torch.manual_seed(0)
# Tiny and untrained, so that nothing is downloaded.
config = SegformerConfig(
    num_labels=len(NAMES),
    num_encoder_blocks=1,
    depths=[1],
    hidden_sizes=[16],
)
validation = shapes(32)

with TemporaryDirectory() as out:
    arguments = TrainingArguments(
        out, max_steps=STEPS, gradient_accumulation_steps=ACCUMULATION, learning_rate=5e-3
    )
    model = SegformerForSemanticSegmentation(config)
    trainer = Trainer(model, arguments, train_dataset=shapes(256), compute_loss_func=isda_loss)
    before = miou(trainer, validation)
    trainer.train()
    print(f"mIoU: {before:.2f} before, {miou(trainer, validation):.2f} after")
print(f"largest ISDA shift: {criterion.table().max():.2f}")
