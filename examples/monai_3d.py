"""ISDA and CutMix on volumes, with a MONAI network. Needs `pip install monai`."""

import torch
from torch import Tensor, nn

import segaug

# MONAI 1.6 uses this decorator on import, and torch 2.16 no longer has it.
vars(torch.jit).setdefault("interface", lambda it: it)
from monai.networks.nets import SegResNet  # noqa: E402

STEPS, CLASSES, SIDE = 50, 3, 12


def draw_balls(count: int) -> tuple[Tensor, Tensor]:
    """Scans (N, 1, D, H, W) of a bright and a dark ball in noise, and masks of the same shape."""
    grid = torch.stack(torch.meshgrid(*[torch.linspace(0, 1, SIDE)] * 3, indexing="ij"))
    masks = torch.zeros(count, 1, SIDE, SIDE, SIDE, dtype=torch.int64)
    for label in range(1, CLASSES):
        distances = (grid - torch.rand(count, 3, 1, 1, 1)).square().sum(1, keepdim=True).sqrt()
        masks[distances < 0.45] = label
    return torch.tensor([0.0, 1, -1])[masks] + 0.4 * torch.randn(masks.shape), masks


@torch.no_grad()
def miou(model: nn.Module, scans: Tensor, masks: Tensor) -> float:
    matrix = segaug.ConfusionMatrix(CLASSES)
    matrix.update(model.eval()(scans).argmax(1, keepdim=True), masks)
    return matrix.miou()


torch.manual_seed(0)
model = SegResNet(out_channels=CLASSES, blocks_down=(1, 1), blocks_up=(1,), norm="batch")
validation = draw_balls(8)
before = miou(model, *validation)

criterion = segaug.ISDALoss.from_logits(CLASSES, total_steps=STEPS)
mix = segaug.CutMix(p=0.5)  # Its boxes are cuboids here.
optimiser = torch.optim.AdamW(model.parameters(), lr=2e-2)

model.train()
for _ in range(STEPS):
    scans, masks = mix(*draw_balls(2))
    # MONAI's transforms give float masks: pass those as masks.long().
    loss = criterion(model(scans), masks)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

print(f"mIoU: {before:.2f} before, {miou(model, *validation):.2f} after")
print(f"largest ISDA shift: {criterion.table().max():.2f}")
