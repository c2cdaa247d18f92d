"""ISDA and CutMix in a LightningModule. Needs `pip install lightning`."""

import lightning
import torch
from shapes import NAMES, draw_shapes
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import segaug

STEPS = 100


class Segmenter(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, len(NAMES), 1)
        )
        # As a submodule, the loss is saved in checkpoints and follows train() and eval().
        self.criterion = segaug.ISDALoss.attach(self.model, total_steps=STEPS)
        self.mix = segaug.CutMix(p=0.5)
        self.matrix = segaug.ConfusionMatrix(len(NAMES))

    def training_step(self, batch: list[Tensor]) -> Tensor:
        images, masks = self.mix(*batch)
        return self.criterion(self.model(images), masks)

    def validation_step(self, batch: list[Tensor]) -> None:
        images, masks = batch
        self.matrix.update(self.model(images).argmax(1), masks)

    def on_validation_epoch_end(self) -> None:
        self.log("miou", self.matrix.miou())
        self.matrix.reset()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-2)


torch.manual_seed(0)
training = DataLoader(TensorDataset(*draw_shapes(400)), batch_size=8, shuffle=True)
validation = DataLoader(TensorDataset(*draw_shapes(64)), batch_size=32)
segmenter = Segmenter()
trainer = lightning.Trainer(max_steps=STEPS, devices=1, logger=False, enable_checkpointing=False)

before = trainer.validate(segmenter, validation, verbose=False)[0]["miou"]
trainer.fit(segmenter, training)
after = trainer.validate(segmenter, validation, verbose=False)[0]["miou"]
print(f"mIoU: {before:.2f} before, {after:.2f} after")
print(f"largest ISDA shift: {segmenter.criterion.table().max():.2f}")
