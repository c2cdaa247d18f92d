"""Forward and backward in float32, beside `F.interpolate` plus `F.cross_entropy`.

Unless a row says otherwise: features 512×97×97, labels 769², 19 classes, and a batch of 2 on a CPU
or 8 on a GPU. ISDA has a full covariance, and its rows include the classifier on both sides.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

import segaug
from benchmarks.tables import Row, figure
from benchmarks.timing import DEVICE, ON_GPU, extra_mebibytes, milliseconds


class Case(NamedTuple):
    name: str
    classes: int = 19
    width: int = 512
    source: tuple[int, int] = (97, 97)
    target: tuple[int, int] = (769, 769)
    kernel: int = 1
    strength: float | str = "auto"  # A fixed one also sends gradients through the table.


HEADLINE = Case("stride 8")
CASES = [
    HEADLINE,
    Case("stride 8, fixed λ", strength=0.5),
    Case("stride 4, 256 features", width=256, source=(193, 193)),
    Case("stride 1, a Unet's head", width=16, source=(769, 769), kernel=3),
    Case("2 classes", classes=2),
    Case("2 classes, stride 1", classes=2, width=16, source=(769, 769), kernel=3),
    Case("150 classes", classes=150),
    Case("labels 64², stride 4", width=64, source=(16, 16), target=(64, 64)),
    Case("one 4K image, stride 8", width=64, source=(270, 480), target=(2160, 3840)),
]


def rows(scratch):
    torch.manual_seed(0)
    yield from (cross_entropy(case) for case in CASES if case.strength == "auto")
    yield from map(isda, CASES)
    yield shift()
    yield consistency()
    if ON_GPU:
        yield compiled_and_floor()


def plain_loss(logits, labels):
    full = F.interpolate(logits, labels.shape[1:], mode="bilinear")
    return F.cross_entropy(full, labels, ignore_index=255)


def make_inputs(case):
    batch = 1 if case.target[0] > 2000 else 8 if ON_GPU else 2
    labels = torch.randint(case.classes, (batch, *case.target), device=DEVICE)
    labels[:, : case.target[0] // 10] = 255
    features = torch.randn(batch, case.width, *case.source, device=DEVICE, requires_grad=True)
    classifier = nn.Conv2d(case.width, case.classes, case.kernel, padding="same").to(DEVICE)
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


def compare(name, plain, ours, leaves, held=lambda: 0):
    calls = [lambda loss=loss: torch.autograd.grad(loss(), leaves) for loss in (plain, ours)]
    times = milliseconds(*calls, seconds=0.3 if ON_GPU else 2)
    theirs, own = extra_mebibytes(calls[0]), extra_mebibytes(calls[1]) + held() / 2**20
    return Row(name, *times, f"{figure(theirs)} → {figure(own)} MiB")


def cross_entropy(case, plain=plain_loss):
    _, _, logits, labels = make_inputs(case)
    return compare(
        f"`cross_entropy`, {case.name}",
        lambda: plain(logits, labels),
        lambda: segaug.cross_entropy(logits, labels),
        logits,
    )


def isda(case):
    features, classifier, _, labels = make_inputs(case)
    criterion = segaug.ISDALoss(classifier, 1, case.strength)
    return compare(
        f"`ISDALoss`, {case.name}",
        lambda: plain_loss(classifier(features), labels),
        lambda: criterion(classifier(features), labels, features),
        [features, *classifier.parameters()],
        lambda: graph_bytes(criterion),
    )


def shift():
    """The peer is the statistics, table and lookup as one would write them."""
    features, classifier, logits, labels = make_inputs(HEADLINE)
    labels, weight = labels.masked_fill(labels == 255, 0), classifier.weight.detach().flatten(1)
    criterion = segaug.ISDALoss(classifier, 1)

    def plain():
        pixels = features.detach().movedim(1, -1).flatten(0, 2)
        small = F.interpolate(labels[:, None].float(), HEADLINE.source).flatten()
        covariances = torch.stack([pixels[small == y].T.cov() for y in range(len(weight))])
        gaps = weight - weight[:, None]
        table = (gaps @ covariances * gaps).sum(2) / 2
        full = F.interpolate(logits, HEADLINE.target, mode="bilinear")
        return F.cross_entropy(full + table[labels].movedim(3, 1), labels)

    def ours():
        return F.cross_entropy(criterion.shift(logits, labels, features), labels)

    return compare("`shift`, beside ISDA written plainly", plain, ours, logits)


def consistency():
    features, classifier, logits, labels = make_inputs(HEADLINE)
    criterion = segaug.ISDALoss(classifier, 1)
    criterion.observe(logits, labels, features)
    weight = classifier.weight.detach().flatten(1)

    def plain():
        products = weight @ criterion.statistics.covariance @ weight.T
        own = products.diagonal(dim1=1, dim2=2)
        shifts = (own[:, :, None] + own[:, None]) / 2 - products
        z = logits.movedim(1, -1).flatten(0, 2)
        bounds = (z[:, None] - z[:, :, None] + shifts[z.argmax(1)]).logsumexp(2)
        return (z.detach().softmax(1) * bounds).sum(1).mean()

    name = "`consistency`, beside its formula"
    return compare(name, plain, lambda: criterion.consistency(logits), logits)


def compiled_and_floor():
    case = HEADLINE._replace(name="stride 8, beside `torch.compile`")
    row = cross_entropy(case, torch.compile(plain_loss))
    _, _, logits, labels = make_inputs(case)
    source, target = torch.randn(2, 1 << 28, device=DEVICE)
    bandwidth = 2 * source.nbytes / milliseconds(lambda: target.copy_(source))[0]
    floor = (labels.nbytes + 2 * logits.nbytes) / bandwidth
    return row._replace(note=f"{bandwidth / 1e6:.0f} GB/s set a floor of {floor:.3f} ms")
