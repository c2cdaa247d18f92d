"""ISDA and CutMix in a segmentation loop of your own."""

import torch
import torch.nn.functional as F
from shapes import NAMES, draw_shapes
from torch import Tensor, nn

import segaug

STEPS = 100


@torch.no_grad()
def miou(model: nn.Module, images: Tensor, masks: Tensor) -> float:
    logits = F.interpolate(model.eval()(images), masks.shape[1:], mode="bilinear")
    matrix = segaug.ConfusionMatrix(len(NAMES))
    matrix.update(logits.argmax(1), masks)
    return matrix.miou()


torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(3, 16, 4, stride=2, padding=1),
    nn.ReLU(),
    nn.Conv2d(16, 16, 3, padding=1),
    nn.ReLU(),
    nn.Conv2d(16, len(NAMES), 1),
)
validation = draw_shapes(64)
before = miou(model, *validation)

criterion = segaug.ISDALoss.attach(model, total_steps=STEPS)
mix = segaug.CutMix(p=0.5)
optimiser = torch.optim.AdamW(model.parameters(), lr=1e-2)

model.train()
for _ in range(STEPS):
    images, masks = mix(*draw_shapes(8))
    loss = criterion(model(images), masks)  # The logits are half-size; the loss upsamples them.
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

print(f"mIoU: {before:.2f} before, {miou(model, *validation):.2f} after")
print(f"largest ISDA shift: {criterion.table().max():.2f}")
