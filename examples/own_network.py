"""Train a network of your own on a folder of images and masks: `python own_network.py DATA`."""

import sys
from pathlib import Path

import torchvision

import segaug

data, classes = Path(sys.argv[1]), int(sys.argv[2])
network = torchvision.models.segmentation.lraspp_mobilenet_v3_large(
    weights_backbone=None, num_classes=classes
)
model = segaug.train(
    data={"root": data, "size": 256}, model=network, train={"steps": 300}, out="runs/own"
)
print(f"mIoU {model.metrics['miou']:.3f}; the report is runs/own/report.html")
labels = model.predict(sorted(data.glob("images/val/*"))[:4])
print("Predicted", [mask.shape for mask in labels])
