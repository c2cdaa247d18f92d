"""Using a model as people write it with smp. It imports nothing of segaug's.

As a command: `python -m benchmarks.plain_model JOB WEIGHTS FOLDER`, where JOB is a function here.
"""

import csv
import sys
from pathlib import Path

import cv2
import numpy as np
import segmentation_models_pytorch as smp
import torch
import torch.nn.functional as F
from PIL import Image

from benchmarks import plain_scores

ARCH, ENCODER, CLASSES = "fpn", "tu-resnet18", 19
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def build():
    return smp.create_model(ARCH, ENCODER, None, classes=CLASSES).eval()


def load(weights):
    model = build()
    model.load_state_dict(torch.load(weights))
    return model.to(DEVICE)


@torch.inference_mode()
def logits_of(model, image):
    height, width, _ = image.shape
    mean, std = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    batch = torch.from_numpy((image / np.float32(255) - mean) / std).permute(2, 0, 1)[None]
    logits = model(F.pad(batch.to(DEVICE), (0, -width % 32, 0, -height % 32)))
    return logits[0, :, :height, :width]


def label(model, image):
    return logits_of(model, image).argmax(0).byte().cpu().numpy()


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


def areas(model, folder):
    with (folder / "plain.csv").open("w", newline="") as file:
        for name, labels in label_folder(model, folder):
            csv.writer(file).writerow([name, *np.bincount(labels.ravel(), minlength=CLASSES)])


def video(model, folder):
    (folder / "plain").mkdir(exist_ok=True)
    capture, number = cv2.VideoCapture(str(folder / "clip.mp4")), 0
    while (frame := capture.read()[1]) is not None:
        labels = label(model, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
        cv2.imwrite(str(folder / "plain" / f"{(number := number + 1)}.png"), labels)


def compare(model, folder):
    resampled = []
    for _ in range(2):  # One model stands for both.
        counts = [
            plain_scores.count(np.array(Image.open(folder / "masks" / name)), labels, CLASSES)
            for name, labels in label_folder(model, folder)
        ]
        resampled.append(plain_scores.resampled(counts))
    print(np.percentile(resampled[1] - resampled[0], [2.5, 97.5]))


def review(model, folder):
    """Rank by the share of pixels that are surely disputed, and draw those of the first 20."""
    found = []
    for path in (folder / "images").iterdir():
        image = np.array(Image.open(path).convert("RGB"))
        mask = np.array(Image.open(folder / "masks" / f"{path.stem}.png"))
        sureness, labels = logits_of(model, image).softmax(0).max(0)
        disputed = (labels.cpu().numpy() != mask) & (sureness.cpu().numpy() > 0.9)
        found.append((disputed.mean(), path.stem, image, disputed))
    for _, name, image, disputed in sorted(found, reverse=True)[:20]:
        image[disputed] = 255, 0, 0
        Image.fromarray(image).save(folder / f"disputed-{name}.jpg")


def export(model, folder):
    free = dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)
    example = torch.zeros(2, 3, 608, 704)
    torch.onnx.export(model.cpu(), (example,), folder / "plain.onnx", dynamic_shapes=[free])


def main(job, weights, folder):
    jobs = {it.__name__: it for it in (predict, evaluate, areas, video, compare, review, export)}
    jobs[job](load(weights), Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
