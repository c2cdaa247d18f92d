import copy

import pytest
import torch
from torch import nn

from segaug import ISDALoss


def updates(criterion, calls):
    """The steps at which the statistics change, when each call brings 10 pixels of class 0."""
    steps = []
    for step in range(calls):
        before = criterion.statistics.seen.sum()
        criterion.observe(torch.randn(10, 2), torch.zeros(10).long())
        steps += [step] * bool(criterion.statistics.seen.sum() > before)
    return steps


def test_after_the_first_calls_one_in_eight_stands_for_all():
    sparse, exact = ISDALoss.from_logits(2, 1), ISDALoss.from_logits(2, 1, update_every=1)
    steps = updates(sparse, 200)
    assert [step // 8 for step in steps] == [*[0] * 8, *range(1, 25)]
    assert updates(exact, 200) == list(range(200))
    assert sparse.step == 200
    assert sparse.statistics.seen[0] == exact.statistics.seen[0] == 2000
    assert 0.9 < sparse.statistics.count[0] / exact.statistics.count[0] < 1.1
    # However long an unshuffled epoch is, each of its batches comes up.
    for epoch in (2, 3, 4, 7, 8):
        assert len({step % epoch for step in steps[8:]}) == epoch


@pytest.mark.parametrize("memory", [None, 5])
def test_the_papers_setting_and_a_short_memory_leave_out_no_call(memory):
    assert len(updates(ISDALoss.from_logits(2, 1, memory=memory), 20)) == 20


def test_a_restored_loss_repeats_every_choice():
    first, second = (ISDALoss.from_logits(3, 30, max_pixels=20) for _ in "12")
    for step in range(30):
        logits, labels = torch.randn(2, 3, 6, 7), torch.randint(3, (2, 6, 7))
        if step == 11:
            second.load_state_dict(copy.deepcopy(first.state_dict()))
        losses = first(logits, labels), second(-logits if step < 11 else logits, labels)
        assert (losses[0] == losses[1]) == (step >= 11)


@pytest.mark.parametrize(
    ("settings", "is_exact"),
    [({}, False), ({"max_pixels": None}, True), ({"update_every": 1}, True)],
)
def test_wide_features_are_sampled_fairly_once_calls_are_left_out(settings, is_exact):
    classifier, labels = nn.Conv2d(512, 2, 1), torch.arange(70).expand(1, 70, 70) % 2
    features = torch.randn(1, 512, 70, 70) + labels[:, None]
    criterion = ISDALoss(classifier, 1, covariance="diagonal", **settings)
    criterion.step = 8
    while not criterion.statistics.seen.any():
        criterion.observe(torch.zeros(1, 2, 70, 70), labels, features)
    means = torch.stack([features[0, :, :, y::2].mean((1, 2)) for y in (0, 1)])
    error = (criterion.statistics.mean - means).abs().max()
    assert error < 1e-5 if is_exact else 1e-2 < error < 0.2
    calls = criterion.sampler.update_every
    assert criterion.statistics.seen.tolist() == pytest.approx([2450 * calls] * 2, rel=0.01)
