"""ISDA and CutMix with a Hugging Face SegFormer. Needs `pip install transformers`."""

import torch
import torch.nn.functional as F
from shapes import NAMES, draw_shapes
from torch import Tensor
from transformers import SegformerConfig, SegformerForSemanticSegmentation

import segaug

STEPS = 80


@torch.no_grad()
def miou(model: SegformerForSemanticSegmentation, images: Tensor, masks: Tensor) -> float:
    logits = F.interpolate(model.eval()(images).logits, masks.shape[1:], mode="bilinear")
    matrix = segaug.ConfusionMatrix(len(NAMES))
    matrix.update(logits.argmax(1), masks)
    return matrix.miou()


torch.manual_seed(0)
# Tiny and untrained, so that nothing is downloaded.
config = SegformerConfig(
    num_labels=len(NAMES),
    depths=[1, 1, 1, 1],
    hidden_sizes=[16, 16, 16, 16],
    num_attention_heads=[1, 1, 1, 1],
    decoder_hidden_size=32,
)
model = SegformerForSemanticSegmentation(config)
validation = draw_shapes(32, side=64)
before = miou(model, *validation)

criterion = segaug.ISDALoss.attach(model, total_steps=STEPS)
mix = segaug.CutMix(p=0.5)
optimiser = torch.optim.AdamW(model.parameters(), lr=5e-3)

model.train()
for _ in range(STEPS):
    images, masks = mix(*draw_shapes(8, side=64))
    # The model gets no labels, or it would work out a loss of its own.
    loss = criterion(model(pixel_values=images).logits, masks)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

print(f"mIoU: {before:.2f} before, {miou(model, *validation):.2f} after")
print(f"largest ISDA shift: {criterion.table().max():.2f}")
