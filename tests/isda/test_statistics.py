import pytest
import torch
from torch import nn

from segaug import ISDALoss


def feed(criterion, features, labels):
    logits = torch.zeros(len(features), criterion.num_classes, *features.shape[2:])
    logits = logits.to(features.device).requires_grad_()
    loss = criterion(logits, labels.to(features.device), features)
    loss.backward()
    return loss, logits.grad


def snapshot(criterion):
    return {name: value.clone() for name, value in criterion.statistics.state_dict().items()}


@pytest.fixture(params=["full", "diagonal"])
def criterion(request, device):
    return ISDALoss(nn.Linear(1, 21).to(device), 1, covariance=request.param)


def test_an_ignored_batch_changes_nothing(criterion, device):
    feed(criterion, torch.randn(9, 1, device=device), torch.full((9,), 19))
    before = snapshot(criterion)
    wild = torch.tensor([[torch.nan], [1e30], [5]], device=device)
    loss, gradient = feed(criterion, wild, torch.full((3,), 255))
    assert loss == 0
    assert not gradient.any()
    torch.testing.assert_close(snapshot(criterion), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("values", "labels", "dtype", "mean", "variance"),
    [
        ([300, -300], [19, 19], torch.float16, 0, 90_000),
        ([999, 1001] * 5000, [19] * 10_000, torch.float32, 1000, 1),
        ([1, 3, torch.inf, torch.nan], [19] * 4, torch.float16, 2, 1),
        ([torch.nan, 1, 3, 1e30], [255, 19, 19, 255], torch.bfloat16, 2, 1),
    ],
)
def test_hard_numbers(criterion, device, values, labels, dtype, mean, variance):
    features = torch.tensor(values, dtype=dtype, device=device)[:, None]
    for _ in range(2):
        with torch.autocast(device.type, torch.bfloat16):
            loss, _ = feed(criterion, features, torch.tensor(labels))
        assert loss.isfinite()
        assert criterion.statistics.mean[19].item() == pytest.approx(mean, abs=1e-3)
        assert criterion.statistics.covariance[19].item() == pytest.approx(variance, rel=1e-3)
    assert criterion.statistics.count.count_nonzero() == 1


def test_a_large_batch_is_sampled_evenly(device):
    features = torch.randn(2, 2, 200, 300, device=device)
    labels = (torch.arange(300) % 4).expand(2, 200, 300)  # Stripes that a careless stride misses.
    features += labels[:, None].to(device)
    criterion = ISDALoss(nn.Conv2d(2, 4, 1).to(device), 1)
    feed(criterion, features, labels)
    assert criterion.statistics.count.tolist() == pytest.approx([30_000] * 4, rel=0.01)
    assert criterion.statistics.mean[:, 0].tolist() == pytest.approx([0, 1, 2, 3], abs=0.06)


def test_wide_features(device):
    features, criterion = (
        torch.randn(500, 300, device=device),
        ISDALoss(nn.Linear(300, 2).to(device), 1, memory=None),
    )
    for part in features.chunk(2):
        feed(criterion, part, torch.zeros(250).long())
    torch.testing.assert_close(
        criterion.statistics.covariance[0], torch.cov(features.T, correction=0)
    )


def test_halving_a_parent_module_spares_the_statistics(criterion):
    nn.Sequential(criterion).half()
    assert criterion.statistics.covariance.dtype == torch.float32
