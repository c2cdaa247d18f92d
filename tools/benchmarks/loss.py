"""Forward and backward in float32, beside `F.interpolate` plus `F.cross_entropy`.

Unless a row says otherwise: features 512×97×97, labels 769², 19 classes, and a batch of 2 on a CPU
or 8 on a GPU. The feature form has a full covariance, and its rows include the classifier on both
sides. Our times are means over 8 calls in a row, one of which updates the statistics.
"""

from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

import segaug
from benchmarks.tables import Row, figure
from benchmarks.timing import DEVICE, ON_GPU, extra_mebibytes, milliseconds, once


class Case(NamedTuple):
    name: str
    classes: int = 19
    width: int = 512
    source: tuple[int, ...] = (97, 97)
    target: tuple[int, ...] = (769, 769)
    kernel: int = 1
    strength: float | str = "auto"  # A fixed one also sends gradients through the table.


CALLS = 8  # The interval between the default loss's updates. A median of calls would miss those.
HEADLINE = Case("stride 8")
CASES = [
    HEADLINE,
    Case("stride 8, fixed λ", strength=0.5),
    Case("stride 4, 256 features", width=256, source=(193, 193)),
    Case("stride 1, a Unet's head", width=16, source=(769, 769), kernel=3),
    Case("2 classes", classes=2),
    Case("2 classes, stride 4, 256 features", classes=2, width=256, source=(193, 193)),
    Case("2 classes, stride 1", classes=2, width=16, source=(769, 769), kernel=3),
    Case("one logit, stride 1, beside BCE", classes=1, width=16, source=(769, 769), kernel=3),
    Case("150 classes", classes=150),
    Case("labels 64², stride 4", width=64, source=(16, 16), target=(64, 64)),
    Case("2 classes, labels 64², stride 4", classes=2, width=64, source=(16, 16), target=(64, 64)),
    Case("volumes 64³, 14 classes, stride 2", 14, width=32, source=(32,) * 3, target=(64,) * 3),
    Case("one 4K image, stride 8", width=64, source=(270, 480), target=(2160, 3840)),
]


def rows(scratch):
    torch.manual_seed(0)
    for case in CASES:
        if case.strength == "auto":
            yield from on_logits(case)
        yield from on_features(case)
    yield from shift()
    yield from consistency()
    if ON_GPU:
        yield compiled_and_floor()


def plain_loss(logits, labels):
    if logits.shape[1] == 1:
        return F.binary_cross_entropy_with_logits(logits[:, 0], labels)
    full = F.interpolate(
        logits, labels.shape[1:], mode="bilinear" if labels.ndim == 3 else "trilinear"
    )
    return F.cross_entropy(full, labels, ignore_index=255)


def make_inputs(case):
    batch = 1 if case.target[0] > 2000 else 8 if ON_GPU else 2
    labels = torch.randint(max(case.classes, 2), (batch, *case.target), device=DEVICE)
    if case.classes == 1:
        labels = labels.float()
    else:
        labels[:, : case.target[0] // 10] = 255
    features = torch.randn(batch, case.width, *case.source, device=DEVICE, requires_grad=True)
    layer = nn.Conv2d if len(case.source) == 2 else nn.Conv3d
    classifier = layer(case.width, case.classes, case.kernel, padding="same").to(DEVICE)
    return features, classifier, classifier(features).detach().requires_grad_(), labels


def graph_bytes(criterion):
    """What the CUDA graph of the statistics keeps: its inputs, and its pool of temporaries."""
    replay = criterion.statistics._replay
    if replay._launch is None:
        return 0
    own = replay._launch.__self__.pool()
    pool = [it for it in torch.cuda.memory_snapshot() if it["segment_pool_id"] == own]
    return sum(it["total_size"] for it in pool) + sum(it.nbytes for it in replay._inputs)


def compare(plain, ours, leaves, held=lambda: 0):
    """A row for each loss in the dict `ours`."""

    def run(loss, calls):
        for _ in range(calls):
            torch.autograd.grad(loss(), leaves)

    # A small peer is repeated too, or only our calls would find warm caches.
    run(plain, 1)
    repeats = CALLS if once(partial(run, plain, 1)) < 50 else 1
    calls = [partial(run, plain, repeats), *(partial(run, it, CALLS) for it in ours.values())]
    peer, *times = milliseconds(*calls, seconds=0.3 if ON_GPU else 1)
    theirs = extra_mebibytes(partial(run, plain, 1))
    for name, call, time in zip(ours, calls[1:], times, strict=True):
        own = extra_mebibytes(call) + held() / 2**20
        yield Row(name, peer / repeats, time / CALLS, f"{figure(theirs)} → {figure(own)} MiB")


def on_logits(case, plain=plain_loss):
    _, _, logits, labels = make_inputs(case)
    criterion = segaug.ISDALoss.from_logits(case.classes, 1)
    ours = {
        f"`cross_entropy`, {case.name}": lambda: segaug.cross_entropy(logits, labels),
        f"From logits, {case.name}": lambda: criterion(logits, labels),
    }
    return compare(lambda: plain(logits, labels), ours, logits)


def on_features(case):
    features, classifier, _, labels = make_inputs(case)
    criterion = segaug.ISDALoss(classifier, 1, case.strength)
    return compare(
        lambda: plain_loss(classifier(features), labels),
        {f"From features, {case.name}": lambda: criterion(classifier(features), labels, features)},
        [features, *classifier.parameters()],
        lambda: graph_bytes(criterion),
    )


def shift():
    """The peer is the statistics, table and lookup as one would write them."""
    features, classifier, logits, labels = make_inputs(HEADLINE)
    labels, weight = labels.masked_fill(labels == 255, 0), classifier.weight.detach().flatten(1)
    criterion = segaug.ISDALoss(classifier, 1, update_every=1)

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

    return compare(plain, {"`shift`, beside ISDA written plainly": ours}, logits)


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
    return compare(plain, {name: lambda: criterion.consistency(logits)}, logits)


def compiled_and_floor():
    case = HEADLINE._replace(name="stride 8, beside `torch.compile`")
    row = next(on_logits(case, torch.compile(plain_loss)))
    _, _, logits, labels = make_inputs(case)
    source, target = torch.randn(2, 1 << 28, device=DEVICE)
    bandwidth = 2 * source.nbytes / milliseconds(lambda: target.copy_(source))[0]
    floor = (labels.nbytes + 2 * logits.nbytes) / bandwidth
    return row._replace(note=f"{bandwidth / 1e6:.0f} GB/s set a floor of {floor:.3f} ms")
