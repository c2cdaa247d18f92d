"""A binary smp Unet with one logit, where `BCEWithLogitsLoss` would stand."""

import segmentation_models_pytorch as smp
import torch
from shapes import draw_shapes
from torch import Tensor, nn

import segaug

STEPS = 40


def draw_binary(count: int) -> tuple[Tensor, Tensor]:
    """Images (N, 3, H, W), and float masks (N, 1, H, W) that are 1 on any shape."""
    images, masks = draw_shapes(count)
    return images, (masks > 0).float()[:, None]


@torch.no_grad()
def miou(model: nn.Module, images: Tensor, masks: Tensor) -> float:
    matrix = segaug.ConfusionMatrix(2)
    matrix.update(model.eval()(images) > 0, masks)
    return matrix.miou()


torch.manual_seed(0)
# Shallow and untrained, so that nothing is downloaded.
model = smp.Unet(
    "resnet18", encoder_depth=2, encoder_weights=None, decoder_channels=(16, 8), classes=1
)
validation = draw_binary(32)
before = miou(model, *validation)

criterion = segaug.ISDALoss.from_logits(num_classes=1, total_steps=STEPS)
mix = segaug.CutMix(p=0.5)
optimiser = torch.optim.AdamW(model.parameters(), lr=1e-2)

model.train()
for _ in range(STEPS):
    images, masks = mix(*draw_binary(8))
    loss = criterion(model(images), masks)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

print(f"mIoU: {before:.2f} before, {miou(model, *validation):.2f} after")
print(f"largest ISDA shift: {criterion.table().max():.2f}")
