"""One label per image: a timm classifier, trained with CutMix and ISDA together."""

import timm
import torch
from shapes import NAMES, draw_shapes
from torch import Tensor

import segaug

STEPS, CLASSES = 80, len(NAMES) - 1


def labelled_images(count: int) -> tuple[Tensor, Tensor]:
    images, masks = draw_shapes(count, shapes=1)
    return images, masks.amax((1, 2)) - 1


@torch.no_grad()
def accuracy(model: torch.nn.Module, images: Tensor, labels: Tensor) -> float:
    return (model.eval()(images).argmax(1) == labels).float().mean().item()


torch.manual_seed(0)
model = timm.create_model("test_resnet", num_classes=CLASSES)
validation = labelled_images(200)
before = accuracy(model, *validation)

criterion = segaug.ISDALoss.attach(model, total_steps=STEPS)
mix = segaug.CutMix(p=0.5, num_classes=CLASSES)
optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)

model.train()
for _ in range(STEPS):
    images, soft_labels = mix(*labelled_images(32))  # Labels (N,) come back as shares (N, C).
    loss = criterion(model(images), soft_labels)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

print(f"accuracy: {before:.2f} before, {accuracy(model, *validation):.2f} after")
print(f"largest ISDA shift: {criterion.table().max():.2f}")
