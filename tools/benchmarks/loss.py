"""Forward and backward of our losses beside `F.interpolate` plus `F.cross_entropy`.

Inputs are synthetic. The ISDA rows include the classifier on both sides, and the statistics.
"""

import argparse
from typing import NamedTuple

import torch
import torch.nn.functional as F
from timing import describe, extra_mebibytes, milliseconds, print_header, print_row
from torch import nn

import segaug


class Case(NamedTuple):
    name: str
    classes: int = 19
    width: int = 512
    source: tuple[int, int] = (97, 97)
    target: tuple[int, int] = (769, 769)
    kernel: int = 1
    strength: float | str = "auto"  # A fixed one also sends gradients through the table.


CASES = [
    Case("stride 8"),
    Case("stride 8, fixed λ", strength=0.5),
    Case("stride 4", width=256, source=(193, 193)),
    Case("stride 1 (Unet)", width=16, source=(769, 769), kernel=3),
    Case("2 classes", classes=2),
    Case("2 classes, stride 1", classes=2, width=16, source=(769, 769), kernel=3),
    Case("150 classes", classes=150),
    Case("tiny: 64², stride 4", width=64, source=(16, 16), target=(64, 64)),
    Case("4K, stride 8", width=64, source=(270, 480), target=(2160, 3840)),
]


def plain_loss(logits, labels):
    full = F.interpolate(logits, labels.shape[1:], mode="bilinear")
    return F.cross_entropy(full, labels, ignore_index=255)


def make_inputs(case, batch, device):
    batch = 1 if case.target[0] > 2000 else batch
    labels = torch.randint(case.classes, (batch, *case.target), device=device)
    labels[:, : case.target[0] // 10] = 255
    features = torch.randn(batch, case.width, *case.source, device=device, requires_grad=True)
    classifier = nn.Conv2d(case.width, case.classes, case.kernel, padding="same").to(device)
    return features, classifier, classifier(features).detach().requires_grad_(), labels


def graph_bytes(criterion):
    """What the CUDA graph of the statistics keeps: its inputs, and its pool of temporaries."""
    replay = criterion.statistics._replay
    if replay._graph is None:
        return 0
    pool = [
        it for it in torch.cuda.memory_snapshot() if it["segment_pool_id"] == replay._graph.pool()
    ]
    return sum(it["total_size"] for it in pool) + sum(it.nbytes for it in replay._inputs)


def compare(name, plain, ours, device, held=lambda: 0):
    times = milliseconds([plain, ours], device, seconds=0.3 if device.type == "cuda" else 2)
    memory = extra_mebibytes(plain, device), extra_mebibytes(ours, device, held())
    print_row(name, *times, f"{times[0] / times[1]:.2f}×", *memory)


def run_case(case, batch, device):
    features, classifier, logits, labels = make_inputs(case, batch, device)
    criterion, leaves = (
        segaug.ISDALoss(classifier, 1, case.strength),
        [features, *classifier.parameters()],
    )
    compare(
        f"`cross_entropy`, {case.name}",
        lambda: torch.autograd.grad(plain_loss(logits, labels), logits),
        lambda: torch.autograd.grad(segaug.cross_entropy(logits, labels), logits),
        device,
    )
    compare(
        f"`ISDALoss`, {case.name}",
        lambda: torch.autograd.grad(plain_loss(classifier(features), labels), leaves),
        lambda: torch.autograd.grad(criterion(classifier(features), labels, features), leaves),
        device,
        lambda: graph_bytes(criterion),
    )


def compiled_and_floor(batch, device):
    _, _, logits, labels = make_inputs(CASES[0], batch, device)
    compiled = torch.compile(plain_loss)
    compare(
        "`cross_entropy`, stride 8, plain under `torch.compile`",
        lambda: torch.autograd.grad(compiled(logits, labels), logits),
        lambda: torch.autograd.grad(segaug.cross_entropy(logits, labels), logits),
        device,
    )
    source, target = torch.randn(2, 1 << 28, device=device)
    bandwidth = 2 * source.nbytes / milliseconds([lambda: target.copy_(source)], device, 0.2)[0]
    floor = (labels.nbytes + 2 * logits.nbytes) / bandwidth
    print(
        f"\nReading labels and logits and writing the gradient once takes {floor:.3f} ms", end=" "
    )
    print(f"at the measured {bandwidth / 1e6:.0f} GB/s.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name holds this")
    only = parser.parse_args().only
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    batch = 8 if device.type == "cuda" else 2
    torch.manual_seed(0)
    print(f"{describe(device)}, batch {batch}, float32")
    print_header("Case", "Plain, ms", "Ours, ms", "Ratio", "Plain, MiB", "Ours, MiB")
    for case in CASES:
        if only in case.name:
            run_case(case, batch, device)
    if device.type == "cuda" and not only:
        compiled_and_floor(batch, device)


if __name__ == "__main__":
    main()
