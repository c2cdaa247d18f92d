"""Train a network of your own: `python own_network.py DATA`, for data with three classes."""

import sys
from pathlib import Path

from torch import nn

import segaug


def block(inputs, outputs, stride):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()
    )


network = nn.Sequential(block(3, 16, 2), block(16, 32, 2), block(32, 32, 1), nn.Conv2d(32, 3, 1))
model = segaug.train(
    data=sys.argv[1], model=network, train={"steps": 200, "lr": 0.01}, out="runs/own"
)
print(f"mIoU {model.metrics['miou']:.3f}; the report is runs/own/report.html")
labels = model.predict(sorted(Path(sys.argv[1], "images").rglob("*.*"))[:4])
print("Predicted", [mask.shape for mask in labels])
