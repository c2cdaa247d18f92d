"""Prediction, evaluation and export as people write them with smp. It imports nothing of ours.

As a command: `plain_model.py predict|evaluate|export WEIGHTS FOLDER`.
"""

import sys
from pathlib import Path

import numpy as np
import segmentation_models_pytorch as smp
import torch
import torch.nn.functional as F
from PIL import Image

ARCH, ENCODER, CLASSES = "fpn", "tu-resnet18", 19
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def build():
    return smp.create_model(ARCH, ENCODER, None, classes=CLASSES).eval()


def load(weights):
    model = build()
    model.load_state_dict(torch.load(weights))
    return model.to(DEVICE)


@torch.inference_mode()
def label(model, image):
    height, width, _ = image.shape
    mean, std = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    batch = torch.from_numpy((image / np.float32(255) - mean) / std).permute(2, 0, 1)[None]
    logits = model(F.pad(batch.to(DEVICE), (0, -width % 32, 0, -height % 32)))
    return logits[0, :, :height, :width].argmax(0).byte().cpu().numpy()


def label_folder(model, folder):
    for path in (folder / "images").iterdir():
        yield f"{path.stem}.png", label(model, np.array(Image.open(path).convert("RGB")))


def predict(model, folder):
    (folder / "plain").mkdir(exist_ok=True)
    for name, labels in label_folder(model, folder):
        Image.fromarray(labels).save(folder / "plain" / name)


def evaluate(model, folder):
    counts = np.zeros((CLASSES, CLASSES), int)
    for name, labels in label_folder(model, folder):
        cells = CLASSES * np.array(Image.open(folder / "masks" / name), int) + labels
        counts += np.bincount(cells.ravel(), minlength=counts.size).reshape(counts.shape)
    print(counts.diagonal() / np.maximum(counts.sum(0) + counts.sum(1) - counts.diagonal(), 1))


def export(model, folder):
    free = dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)
    example = torch.zeros(2, 3, 608, 704)
    torch.onnx.export(model.cpu(), (example,), folder / "plain.onnx", dynamic_shapes=[free])


if __name__ == "__main__":
    job, weights, folder = sys.argv[1:]
    {"predict": predict, "evaluate": evaluate, "export": export}[job](load(weights), Path(folder))
