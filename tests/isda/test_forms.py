"""The logit form, one logit and volumes, each against a formula or the feature form in 2D."""

import copy
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from segaug import ConfusionMatrix, ISDALoss, cross_entropy, explicit_loss


def build(form, classifier, **settings):
    if form == "logits":
        return ISDALoss.from_logits(len(classifier.weight), 1, **settings)
    return ISDALoss(classifier, 1, **settings)


def with_gradient(loss, *leaves):
    return loss, torch.autograd.grad(loss, leaves, retain_graph=True)


def random_labels(classes, *shape):
    return torch.randint(classes, shape).masked_fill(torch.rand(shape) < 0.1, 255)


def test_the_logit_form_matches_its_formula_over_several_calls(device):
    criterion = ISDALoss.from_logits(3, 4, 1.5, memory=5, update_every=1)
    history = []
    for step in range(1, 4):
        logits, labels = torch.randn(2, 3, 4, 5) + step, random_labels(3, 2, 4, 5)
        history.append((logits.double().movedim(1, -1).flatten(0, 2), labels.flatten()))
        z, y = map(torch.cat, zip(*history, strict=True))
        ages = torch.arange(step).flip(0).repeat_interleave(40).double()
        spreads = [
            torch.cov((z - z[:, [k]])[y == k].T, correction=0, aweights=0.8 ** ages[y == k])
            for k in range(3)
        ]
        table = 1.5 * step / 4 / 2 * torch.stack([spread.diag() for spread in spreads])
        shifted = logits.requires_grad_() + table[labels.clamp(max=2)].movedim(3, 1)
        want = F.cross_entropy(shifted, labels, ignore_index=255).float()
        got = criterion(logits.to(device), labels.to(device)).cpu()
        assert_close(with_gradient(got, logits), with_gradient(want, logits))


@pytest.mark.parametrize(
    ("kernel", "side", "settings"),
    [
        (1, 9, {}),
        (3, 9, {"strength": 0.7, "balance": 1, "weight": [1, 2, 3, 4], "label_smoothing": 0.1}),
        (1, 140, {}),  # Both take the same sample.
    ],
)
def test_on_one_batch_the_two_forms_are_equal(kernel, side, settings):
    classifier, labels = nn.Conv2d(6, 4, kernel, padding="same"), random_labels(4, 2, side, side)
    # Classes that lead by about 3, where `auto` depends on the mean logits.
    own = torch.eye(4) @ classifier.weight.detach().sum((2, 3)).pinverse().T
    features = 3 * own[labels.clamp(max=3)].movedim(3, 1) + torch.randn(2, 6, side, side)
    logits, labels = classifier(features), labels.repeat_interleave(2, 1).repeat_interleave(2, 2)
    results = []
    for form in ("logits", "features"):
        criterion = build(form, classifier, **settings)
        loss = with_gradient(criterion(logits, labels, features), logits)
        results.append((loss, criterion.table(), criterion.class_strengths()))
    assert results[0][1].max() > 0.1
    assert_close(*results, rtol=1e-4, atol=1e-7)


def test_the_two_forms_are_equal_on_soft_labels():
    classifier, features = nn.Linear(6, 5), torch.randn(30, 6)
    soft, logits = torch.randn(30, 5).softmax(1), classifier(features)
    criteria = (build(form, classifier, strength=2) for form in ("logits", "features"))
    assert_close(*(criterion(logits, soft, features) for criterion in criteria))


@pytest.mark.parametrize("strength", ["auto", 2])
@pytest.mark.parametrize("form", ["logits", "features"])
def test_one_logit_equals_two(form, strength):
    one, two = nn.Conv2d(3, 1, 1), nn.Conv2d(3, 2, 1)
    for own, doubled in zip(one.parameters(), two.parameters(), strict=True):
        doubled.data = torch.cat([0 * own.data, own.data])
    masks = torch.rand(2, 1, 5, 7) < 0.3
    features = torch.randn(2, 3, 5, 7) + 4 * masks * one.weight.detach() / one.weight.norm().item()
    binary, paired = (build(form, it, strength=strength, weight=[1, 3]) for it in (one, two))
    want = paired(two(features), masks[:, 0].long(), features)
    gradient = torch.autograd.grad(want, two.weight)[0][1:]
    got = binary(one(features), masks.float(), features)
    assert_close(with_gradient(got, one.weight), (want, (gradient,)))

    for labels in (masks, masks[:, 0], masks[:, 0].float()):
        assert_close(binary.bound(one(features), labels), want)
    assert_close(binary.bound(one(features)[:, 0], masks[:, 0].float()), want)
    shifted = paired.shift(two(features), masks, features)
    assert_close(binary.shift(one(features), masks, features), shifted.diff(dim=1))
    if form == "features":
        assert_close(binary.consistency(one(features)), paired.consistency(two(features)))
        assert_close(
            *(
                explicit_loss(it, it.classifier(features), masks, 3, torch.Generator())
                for it in (binary, paired)
            )
        )


def test_one_logit_for_each_image_is_no_soft_label():
    logits, labels = torch.randn(6, 1), torch.tensor([[0.0], [1]]).repeat(3, 1)
    want = F.binary_cross_entropy_with_logits(logits, labels)
    assert_close(ISDALoss.from_logits(1, 1, strength=0)(logits, labels), want)


@pytest.mark.parametrize("form", ["logits", "features"])
def test_a_volume_equals_its_slices(device, form):
    deep = nn.Conv3d(3, 4, (1, 3, 3), padding=(0, 1, 1)).to(device).double()
    flat = nn.Conv2d(3, 4, 3, padding=1)
    flat.weight.data, flat.bias.data = deep.weight.data[:, :, 0], deep.bias.data
    features = torch.randn(2, 3, 5, 4, 6, device=device).double().requires_grad_()
    labels = random_labels(4, 2, 5, 7, 13).to(device)
    slices = features.transpose(1, 2).flatten(0, 1)
    losses = (
        build(form, deep, strength=2)(deep(features), labels, features),
        build(form, flat, strength=2)(flat(slices), labels.flatten(0, 1), slices),
    )
    assert_close(*(with_gradient(loss, features) for loss in losses))


def test_a_deep_kernel_on_a_small_volume_against_torchs_resizing():
    model = nn.Sequential(nn.Conv3d(1, 2, 2, 2), nn.Conv3d(2, 3, 3, padding=2, dilation=2))
    criterion = ISDALoss.attach(model, 1, strength=2)
    logits, labels = model(torch.randn(2, 1, 6, 8, 10)), torch.randint(3, (2, 1, 7, 8, 11))
    loss, shifted = criterion(logits, labels), criterion.shift(logits, labels)
    small = F.interpolate(labels.float(), logits.shape[2:]).flatten()
    z = logits.movedim(1, -1).flatten(0, 3)
    table = torch.stack([(z - z[:, [y]])[small == y].var(0, correction=0) for y in range(3)])
    full = F.interpolate(logits, (7, 8, 11), mode="trilinear") + table[labels[:, 0]].movedim(4, 1)
    assert_close((loss, shifted), (F.cross_entropy(full, labels[:, 0]), full))


@pytest.mark.parametrize("form", ["logits", "features"])
def test_a_batch_of_monais_tensors(form, monkeypatch):
    monkeypatch.setattr(torch.jit, "interface", lambda it: it, raising=False)  # As in the example.
    data = pytest.importorskip("monai.data")
    classifier, features = nn.Conv3d(2, 1, 1), torch.randn(2, 2, 3, 4, 5)
    masks = torch.rand(2, 1, 3, 4, 5).round()
    results = []
    for wrap in (torch.clone, lambda it: data.list_data_collate([*map(data.MetaTensor, it)])):
        logits, matrix = classifier(wrap(features)), ConfusionMatrix(2)
        matrix.update(logits > 0, wrap(masks))
        loss = build(form, classifier, strength=2)(logits, wrap(masks), wrap(features))
        loss = loss + cross_entropy(logits, wrap(masks))
        results.append((with_gradient(loss, classifier.weight), matrix.matrix))
    assert_close(*results)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_a_call_without_gradients_is_validation(context):
    criterion, logits = ISDALoss.from_logits(3, 1, 5), torch.randn(2, 3, 4, 4)
    labels = torch.randint(3, (2, 4, 4))
    assert criterion(logits, labels) > F.cross_entropy(logits, labels) + 1
    before = copy.deepcopy(criterion.state_dict())
    with context():
        assert_close(criterion(2 * logits, labels), F.cross_entropy(2 * logits, labels))
    assert_close(criterion.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("how", ["compiled", "autocast"])
def test_the_logit_form_in_a_compiled_or_autocast_step(device, how):
    model = nn.Conv2d(3, 4, 2, 2).to(device)
    criterion, twin = (ISDALoss.from_logits(4, 3, 2) for _ in "12")

    def step(images, labels):
        with torch.autocast(device.type, torch.bfloat16, enabled=how == "autocast"):
            logits = model(images)
            return logits, criterion(logits, labels)

    step = torch.compile(step, backend="aot_eager") if how == "compiled" else step
    for images in torch.randn(3, 2, 3, 8, 8, device=device):
        labels = random_labels(4, 2, 8, 8).to(device)
        logits, loss = step(images, labels)
        want = twin(exact := logits.detach().float().requires_grad_(), labels)
        assert_close(loss, want)
        got, want = torch.autograd.grad(loss, logits)[0], torch.autograd.grad(want, exact)[0]
        assert_close(got, want.to(got.dtype))


def test_a_thousand_classes_take_memory_for_a_few_tables():
    criterion, logits = ISDALoss.from_logits(1000, 1), torch.randn(1, 1000, 32, 32)
    with torch.profiler.profile(profile_memory=True) as run:
        criterion(logits.requires_grad_(), torch.randint(1000, (1, 32, 32))).backward()
    assert 0 < max(event.self_cpu_memory_usage for event in run.events()) < 20 * 1000**2
    assert sum(tensor.numel() for tensor in criterion.state_dict().values()) < 3 * 1000**2
    assert criterion.table().max() > 0


ON_A_RANK = """
import sys, torch, torch.distributed as dist
from segaug import ISDALoss

rank, folder = int(sys.argv[1]), sys.argv[2]
dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
criterion, gradients = ISDALoss.from_logits(3, 4, 2, update_every=2), []
for logits, labels in torch.load(f"{folder}/batches.pt"):
    own = logits.chunk(2)[rank].requires_grad_()
    gradients += torch.autograd.grad(criterion(own, labels.chunk(2)[rank]) / 2, own)
torch.save((torch.stack(gradients), criterion.state_dict()), f"{folder}/{rank}.pt")
dist.destroy_process_group()
"""


def test_two_ranks_of_the_logit_form_equal_one_process(tmp_path):
    batches = [(torch.randn(4, 3, 4, 5), random_labels(3, 4, 8, 10)) for _ in range(6)]
    batches[1][1][:2] = 255  # Once, a rank has nothing.
    torch.save(batches, tmp_path / "batches.pt")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    commands = ([sys.executable, "-c", ON_A_RANK, rank, tmp_path] for rank in "01")
    ranks = [subprocess.Popen(command, env=environment) for command in commands]
    assert [rank.wait(timeout=120) for rank in ranks] == [0, 0]

    alone = ISDALoss.from_logits(3, 4, 2, update_every=2)
    want = [torch.autograd.grad(alone(z.requires_grad_(), y), z)[0] for z, y in batches]
    for rank, share in enumerate(torch.stack(want).chunk(2, 1)):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), (share, alone.state_dict()))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda it, z, y: it(z[:, :2], y), "do not have 3 classes"),
        (lambda it, z, y: it(z.softmax(1), y), "needs logits"),
        (lambda it, z, y: it.consistency(z), r"consistency needs .* ISDALoss\.attach"),
        (lambda it, z, y: explicit_loss(it, z, y, 1), r"explicit_loss needs .* ISDALoss\.attach"),
        (lambda it, z, y: it.from_logits(3, 1, covariance="diagonal"), "Leave covariance out"),
        (lambda it, z, y: it.from_logits(nn.Linear(2, 3), 1), "number of logits"),
    ],
)
def test_what_the_logit_form_refuses(call, message):
    logits, labels = torch.randn(4, 3, requires_grad=True), torch.zeros(4).long()
    with pytest.raises(ValueError, match=message):
        call(ISDALoss.from_logits(3, 1), logits, labels)
