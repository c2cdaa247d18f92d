"""The GPU's fast paths against their own faults. A CPU plays the GPU, so these run anywhere."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from segaug import ISDALoss, cross_entropy
from segaug.isda import statistics
from segaug.ops import backends, replay, self_check

triton_backend = pytest.importorskip("segaug.ops.triton_backend")


@pytest.fixture(autouse=True)
def forget_verdicts():
    caches = backends._kernel_works, statistics._graph_works, self_check._say_once
    for remembered in caches:
        remembered.cache_clear()
    yield
    for remembered in caches:
        remembered.cache_clear()


@pytest.fixture
def batch(device, monkeypatch):
    monkeypatch.setattr(backends, "_suits_kernel", lambda logits: True)
    logits = torch.randn(2, 3, 6, 7, device=device, requires_grad=True)
    return logits, torch.randint(3, (2, 6, 7), device=device)


def no_compiler(problem):
    raise RuntimeError("Failed to find C compiler.\nPlease specify via CC.")


def wrong_gradient(problem, compute=triton_backend.compute):
    sums = compute(problem)
    return sums._replace(logits_gradient=sums.logits_gradient.roll(1, 1))


@pytest.mark.parametrize(
    ("fault", "why"), [(no_compiler, "C compiler"), (wrong_gradient, "differ")]
)
def test_a_faulty_kernel_gives_way_to_torch(batch, monkeypatch, caplog, fault, why):
    monkeypatch.setattr(triton_backend, "compute", fault)
    for weight in (None, torch.ones_like(batch[0][0, :, 0, 0])):
        losses = cross_entropy(*batch, weight=weight), F.cross_entropy(*batch)
        torch.testing.assert_close(*(torch.autograd.grad(loss, batch[0]) for loss in losses))
    (line,) = caplog.messages
    assert why in line
    assert "\n" not in line


def test_a_kernel_that_was_asked_for_raises(batch, monkeypatch):
    monkeypatch.setattr(triton_backend, "compute", no_compiler)
    with pytest.raises(RuntimeError, match="C compiler"):
        cross_entropy(*batch, backend="triton")


@pytest.mark.parametrize("strength", ["auto", 1.0])
def test_a_sound_kernel_is_checked_once_and_used(batch, device, monkeypatch, caplog, strength):
    sizes, compute = [], triton_backend.compute
    monkeypatch.setattr(
        triton_backend, "compute", lambda it: sizes.append(it.labels.shape[1]) or compute(it)
    )
    classifier, features = nn.Conv2d(2, 3, 1).to(device), torch.randn(2, 2, 3, 3, device=device)
    criterion = ISDALoss(classifier, 1, strength)
    for _ in range(2):
        criterion(classifier(features), batch[1], features)
    assert (sizes, caplog.messages) == ([9, 6, 6], [])


def merged(sizes):
    torch.manual_seed(0)
    moments = statistics.ClassStatistics(3, 5, "full", 10, 255)
    for size in sizes:
        moments.update(torch.randn(size, 5), torch.randint(3, (size,)), torch.ones(size))
    return moments.tensors()


def test_a_short_last_batch_causes_no_new_capture(monkeypatch):
    epochs, captured = [*[64] * 6, 20] * 5, []
    expected = merged(epochs)

    def capture(function, inputs):
        captured.append(len(inputs[0]))
        return lambda: function(*inputs)

    monkeypatch.setattr(replay, "can_replay", lambda tensor: True)
    monkeypatch.setattr(replay, "capture", capture)
    torch.testing.assert_close(merged(epochs), expected, rtol=0, atol=0)
    assert captured == [40, 64]  # The check's own, and one for the loop.


def cannot_capture(function, inputs):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize("capture", [cannot_capture, lambda function, inputs: lambda: None])
def test_a_faulty_graph_gives_way_to_plain_calls(monkeypatch, caplog, capture):
    expected = merged([64] * 8)
    monkeypatch.setattr(replay, "can_replay", lambda tensor: True)
    monkeypatch.setattr(replay, "capture", capture)
    torch.testing.assert_close(merged([64] * 8), expected, rtol=0, atol=0)
    (line,) = caplog.messages
    assert "CUDA graph" in line
