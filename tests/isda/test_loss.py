import copy
import io
import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from segaug import ISDALoss, explicit_loss

PAPER = {"memory": None, "balance": 0}


class PixelByPixel:
    """The formulas in float64, with every feature ever seen kept in a list."""

    def __init__(self, classifier, total_steps, strength, covariance, memory, balance, weight):
        self.classifier, self.total_steps, self.strength = classifier, total_steps, strength
        self.covariance, self.memory, self.balance, self.weight = (
            covariance,
            memory,
            balance,
            weight,
        )
        self.history, self.step = [[] for _ in classifier.weight], 0

    def moments(self, y):
        steps, features = zip(*self.history[y], strict=True)
        fading = 1 if self.memory is None else 1 - 1 / self.memory
        weights = torch.tensor([fading ** (self.step - t) for t in steps], dtype=torch.float64)
        features = torch.stack(features)
        mean = weights @ features / weights.sum()
        return weights.sum(), mean, torch.cov(features.T, correction=0, aweights=weights)

    def __call__(self, logits, labels, features, align_corners):
        self.step += 1
        size, padding = self.classifier.kernel_size, self.classifier.padding
        patches = F.unfold(features.detach().double(), size, padding=padding).mT.flatten(0, 1)
        small = F.interpolate(labels[:, None].double(), features.shape[2:], mode="nearest")
        for patch, y in zip(patches, small.long().flatten().tolist(), strict=True):
            if y != 255:
                self.history[y].append((self.step, patch))

        shares = torch.tensor([len(seen) for seen in self.history], dtype=torch.float64)
        shares /= shares.sum()
        factors = shares**-self.balance / (shares ** (1 - self.balance)).sum()
        strengths = self.strength * min(self.step / self.total_steps, 1) * factors
        covariances = [self.moments(y)[2] for y in range(len(shares))]
        if self.covariance == "diagonal":
            covariances = [covariance.diag().diag() for covariance in covariances]
        w = self.classifier.weight.double().flatten(1)
        z = F.interpolate(
            logits.double(), labels.shape[1:], mode="bilinear", align_corners=align_corners
        )
        loss = total = 0
        for pixel, y in zip(z.movedim(1, -1).flatten(0, 2), labels.flatten().tolist(), strict=True):
            if y != 255:
                shift = strengths[y] / 2 * ((w - w[y]) @ covariances[y] * (w - w[y])).sum(1)
                weight = 1 if self.weight is None else self.weight[y]
                loss, total = (
                    loss + weight * ((pixel + shift).logsumexp(0) - pixel[y]),
                    total + weight,
                )
        return loss / total


def close(got, want, tolerance=1e-4):
    torch.testing.assert_close(
        got.double().cpu(), want.double().cpu(), rtol=tolerance, atol=tolerance / 100
    )


def batch(classes=4, width=3, source=(5, 7), target=(11, 17)):
    labels = torch.randint(classes, (2, *target))
    labels[torch.rand(labels.shape) < 0.2] = 255
    return torch.randn(2, width, *source) * 2 + 1, labels


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize(
    ("memory", "balance", "weight", "align_corners"),
    [(None, 0, None, True), (3, 1, [1, 2, 0.5, 3], False), (None, 0.5, None, False)],
)
def test_matches_the_formulas(device, kernel, covariance, memory, balance, weight, align_corners):
    here, there = (nn.Conv2d(3, 4, kernel, padding=kernel // 2).double() for _ in "12")
    there.load_state_dict(here.state_dict())
    there.to(device, torch.float32)
    settings = {"covariance": covariance, "memory": memory, "balance": balance, "weight": weight}
    reference = PixelByPixel(here, 3, 1.5, **settings)
    criterion = ISDALoss(there, 3, 1.5, align_corners=align_corners, update_every=1, **settings)
    for _ in range(4):
        features, labels = batch()
        a, b = features.double().requires_grad_(), features.to(device).requires_grad_()
        want = reference(here(a), labels, a, align_corners)
        with torch.backends.cudnn.flags(allow_tf32=False):
            got = criterion(there(b), labels.to(device, torch.uint8), b)
            gradients = torch.autograd.grad(got, [b, *there.parameters()])
        close(got, want)
        for pair in zip(gradients, torch.autograd.grad(want, [a, *here.parameters()]), strict=True):
            close(*pair)
        for y in range(4):
            count, mean, full = reference.moments(y)
            close(criterion.statistics.count[y], count)
            close(criterion.statistics.mean[y], mean)
            close(criterion.statistics.covariance[y], full if covariance == "full" else full.diag())


@pytest.mark.parametrize(
    ("covariance", "strength", "expected"),
    [("full", 1, 1.7014), ("diagonal", 1, 1.3133), ("full", 0, 0.6931)],
)
def test_worked_example(covariance, strength, expected):
    classifier = nn.Linear(2, 2)
    classifier.weight.data = torch.tensor([[0.0, 0], [1, 1]])
    features = torch.tensor([[1.0, 1]] * 3 + [[-1, -1]] * 3 + [[1, -1], [-1, 1]])
    criterion = ISDALoss(classifier, 1, strength, covariance, balance=0)
    loss = criterion(torch.zeros(8, 2), torch.zeros(8).long(), features)
    assert loss.item() == pytest.approx(expected, abs=1e-4)


def trained(covariance="full", classes=4, width=3, **settings):
    classifier = nn.Linear(width, classes).double()
    criterion = ISDALoss(classifier, 1, 2.0, covariance, **PAPER | settings)
    features = torch.randn(60, width).double() @ torch.randn(width, width).double()
    labels = torch.arange(60) % classes
    criterion(classifier(features), labels, features)
    return criterion, features, labels


def learned(classifier, labels, lead):
    """Features whose own logit is `lead` above the others."""
    return (
        F.one_hot(labels, len(classifier.weight)) * lead
    ).float() @ classifier.weight.detach().pinverse().T


def pair_shifts(criterion, y):
    """λ/2 (w_j − w_k)ᵀ Σ_y (w_j − w_k), indexed [k, j]."""
    w, covariance = criterion.classifier.weight, criterion.statistics.covariance[y].clone()
    covariance = covariance if covariance.ndim == 2 else covariance.diag()
    differences = w[None] - w[:, None]
    return criterion.class_strengths()[y] / 2 * (differences @ covariance * differences).sum(2)


@pytest.mark.parametrize(("covariance", "width"), [("full", 6), ("full", 300), ("diagonal", 300)])
def test_auto_gives_one_margin_at_any_width_and_no_gradient(covariance, width):
    classifier, features = nn.Linear(width, 5), 30 * torch.randn(200, width)
    criterion = ISDALoss(classifier, 2, covariance=covariance, margin=3)
    labels = torch.arange(200) % 5
    features += learned(classifier, labels, lead=100)
    criterion(classifier(features), labels, features)
    table = criterion.table()
    assert (table.sum(1) / 4).tolist() == pytest.approx([1.5] * 5, rel=1e-3)
    close(table[2], pair_shifts(criterion, 2)[2], 1e-3)
    assert not table.requires_grad


@pytest.mark.parametrize(("lead", "expected"), [(0, 0.03), (3, 1), (4, 2), (9, 3)])
def test_auto_asks_no_more_than_the_weakest_class_can_afford(lead, expected):
    classifier, labels = nn.Linear(8, 3, bias=False), torch.arange(3).repeat(200)
    noise = 10 * torch.randn(300, 8)
    features = torch.cat([noise, -noise]) + learned(
        classifier, labels, torch.tensor([20, lead, 20])
    )
    criterion = ISDALoss(classifier, 1, margin=3)
    criterion(classifier(features), labels, features)
    assert (criterion.table().sum(1) / 2).tolist() == pytest.approx([expected] * 3, rel=0.01)


def test_auto_spends_its_margin_on_classes_that_occur():
    classifier, features = nn.Linear(8, 6), 10 * torch.randn(300, 8)
    classifier.weight.data[3:] *= 2
    criterion = ISDALoss(classifier, 1, margin=3)
    labels = torch.arange(300) % 3
    features += learned(classifier, labels, lead=100)
    criterion(classifier(features), labels, features)
    assert (criterion.table()[:3, :3].sum(1) / 2).tolist() == pytest.approx([3] * 3, rel=0.1)


@pytest.mark.gpu
def test_a_replayed_gpu_step_equals_the_cpus_and_never_waits(device):
    classifier = nn.Conv2d(3, 4, 1)
    here, there = ISDALoss(classifier, 5), ISDALoss(copy.deepcopy(classifier).to(device), 5)
    for step in range(8):
        features, labels = batch(source=(200, 211), target=(400, 422))
        logits = classifier(features).detach()
        inputs = [x.to(device) for x in (logits, labels, features)]
        torch.cuda.set_sync_debug_mode("error" if step > 4 else "default")
        try:
            loss = there(inputs[0].requires_grad_(), *inputs[1:])
            (loss + there.consistency(inputs[0])).backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        close(loss, here(logits, labels, features))
    torch.testing.assert_close(
        copy.deepcopy(there).state_dict(),
        here.state_dict(),
        check_device=False,
        rtol=1e-4,
        atol=1e-4,
    )


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_shift_followed_by_cross_entropy_is_the_loss(smoothing):
    classifier, (features, labels) = nn.Conv2d(3, 4, 1), batch()
    first, second = (ISDALoss(classifier, 2, 1.0, label_smoothing=smoothing) for _ in "12")
    shifted = first.shift(classifier(features), labels, features)
    losses = (
        F.cross_entropy(shifted, labels, ignore_index=255, label_smoothing=smoothing),
        second(classifier(features), labels, features),
    )
    close(*losses)
    close(*(torch.autograd.grad(loss, classifier.weight)[0] for loss in losses))
    assert first.step == 1


def test_eval_mode_is_cross_entropy_and_changes_nothing():
    criterion, features, labels = trained()
    before = {name: value.clone() for name, value in criterion.state_dict().items()}
    logits = criterion.classifier(features)
    close(criterion.eval()(logits, labels), F.cross_entropy(logits, labels))
    torch.testing.assert_close(dict(criterion.state_dict()), before)


def test_state_survives_a_safe_load_and_holds_no_parameters():
    criterion, features, labels = trained(balance=1, memory=5)
    file = io.BytesIO()
    torch.save(criterion.state_dict(), file)
    twin = ISDALoss(criterion.classifier, 1, 2.0, balance=1, memory=5)
    twin.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    logits = criterion.classifier(features[:9])
    assert twin(logits, labels[:9], features[:9]) == criterion(logits, labels[:9], features[:9])
    assert twin.step == 2
    assert list(twin.parameters()) == []


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_two_calls_before_one_backward(covariance):
    gradients = []
    for together in (True, False):
        torch.manual_seed(0)
        criterion, features, labels = trained(covariance)
        losses = []
        for scale in (1, 3):
            losses.append(criterion(criterion.classifier(features), labels, scale * features))
            if not together:
                losses[-1].backward()
        if together:
            sum(losses).backward()
        gradients.append(criterion.classifier.weight.grad)
    close(*gradients)


def test_thousands_of_classes(device):
    classifier, features = (
        nn.Conv2d(64, 3000, 1).to(device),
        torch.randn(1, 64, 4, 4, device=device),
    )
    labels = torch.tensor([255] * 8 + [7] * 7 + [2999], device=device).view(1, 4, 4)
    criterion = ISDALoss(classifier, 1, ignore_index=-1)
    criterion(classifier(features), labels, features).backward()
    assert classifier.weight.grad.isfinite().all()
    assert criterion.statistics.count[[255, 7, 2999]].tolist() == [8, 7, 1]
    assert not criterion.statistics.covariance[2999].any()


@pytest.mark.parametrize("settings", [{}, {"strength": 0.5, "balance": 1}])
@pytest.mark.parametrize("stray_at", [0, 1, 2])
def test_one_pixel_in_a_million_upsets_nothing(stray_at, settings):
    classifier, features = nn.Conv2d(4, 3, 1), torch.randn(1, 4, 100, 100)
    labels = (torch.rand(1, 1000, 1000) < 0.3).to(torch.uint8)
    results = []
    for value in (0, 2):
        labels[0, 0, stray_at * 5] = value
        loss = ISDALoss(classifier, 1, **settings)(classifier(features), labels, features)
        results.append(
            torch.cat([loss[None], torch.autograd.grad(loss, classifier.weight)[0].flatten()])
        )
    assert (results[0] - results[1]).norm() < 0.01 * results[0].norm()


def test_a_stray_label_leaves_the_state_alone():
    criterion, features, labels = trained()
    with pytest.raises(ValueError, match="value 89"):
        criterion(criterion.classifier(features), labels.where(labels != 1, 89), features)
    assert criterion.step == 1


@pytest.mark.parametrize(
    ("classifier", "settings", "message"),
    [
        (nn.Conv2d(512, 150, 3), {}, r'11\.9 GiB.*covariance="diagonal"'),
        (nn.ReLU(), {}, "must be an nn.Linear"),
        (nn.Linear(3, 2), {"label_smoothing": 2}, "between 0 and 1"),
        (nn.Linear(3, 2), {"update_every": 0}, "update_every must be"),
        (nn.Linear(3, 2), {"max_pixels": 0.5}, "max_pixels must be"),
        (nn.Linear(3, 2), {"covariance": "diag"}, '"full" or "diagonal"'),
        (nn.Linear(3, 2), {"memory": 0}, "memory must be"),
    ],
)
def test_bad_settings(classifier, settings, message):
    with pytest.raises(ValueError, match=message):
        ISDALoss(classifier, 10, **settings)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_soft_labels_give_the_weighted_sum_of_the_bounds(covariance):
    criterion, features, labels = trained(covariance)
    soft = 0.7 * F.one_hot(labels).double() + 0.3 * F.one_hot(labels.roll(1)).double()
    fresh = ISDALoss(criterion.classifier, 1, 2.0, covariance, **PAPER)
    logits = fresh.classifier(features)
    got = fresh(logits, soft, features)
    want = sum(
        soft[:, k] * ((logits + pair_shifts(fresh, k)[k]).logsumexp(1) - logits[:, k])
        for k in range(4)
    ).mean()
    close(got, want)
    close(
        *(
            torch.autograd.grad(x, fresh.classifier.weight, retain_graph=True)[0]
            for x in (got, want)
        )
    )
    spread = torch.cov(features.T, correction=0, aweights=soft[:, 2])
    close(fresh.statistics.covariance[2], spread if covariance == "full" else spread.diag())


def test_smoothing_reaches_soft_labels_and_the_explicit_loss():
    weight = torch.tensor([1, 2, 0.5, 3]).double()
    criterion, features, labels = trained(weight=weight, label_smoothing=0.2)
    logits = criterion.classifier(features)
    smoothed = partial(F.cross_entropy, target=labels, weight=weight, label_smoothing=0.2)
    losses = (
        criterion.bound(logits, F.one_hot(labels).double()),
        smoothed(logits + criterion.table()[labels]),
    )
    close(*losses)
    close(
        *(torch.autograd.grad(x, criterion.classifier.weight, retain_graph=True)[0] for x in losses)
    )
    criterion.strength.final = 0
    close(explicit_loss(criterion, logits, labels, samples=2), smoothed(logits))


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_consistency_matches_its_formula(device, covariance):
    criterion, features, _ = trained(covariance, balance=1)
    classifier, features = criterion.classifier.to(device), features.to(device)
    logits, mask = classifier(features), torch.arange(60, device=device) % 3 > 0
    got = criterion.consistency(logits.T.reshape(1, 4, 6, 10), mask.view(1, 6, 10))
    want = 0
    for z in logits[mask]:
        p = z.detach().softmax(0)
        bounds = (z[None] - z[:, None] + pair_shifts(criterion, p.argmax())).logsumexp(1)
        want = want + (p @ bounds + p @ p.log()) / mask.sum()
    close(got, want)
    for pair in zip(
        *(
            torch.autograd.grad(x, [logits, classifier.weight], retain_graph=True)
            for x in (got, want)
        ),
        strict=True,
    ):
        close(*pair)
    assert criterion.step == 1


def test_consistency_is_zero_without_augmentation_and_above_sampled_kl_with_it():
    criterion, features, _ = trained()
    logits = criterion.classifier(features)
    covariances = 2.0 * criterion.statistics.covariance[logits.argmax(1)]
    drawn = torch.distributions.MultivariateNormal(features, covariances).sample((2000,))
    log_p, log_q = logits.log_softmax(1), criterion.classifier(drawn).log_softmax(2)
    assert 0 < (log_p.exp() * (log_p - log_q)).sum(2).mean() < criterion.consistency(logits)
    criterion.strength.final = 0
    assert criterion.consistency(logits) == 0


@pytest.mark.parametrize(("covariance", "width"), [("full", 3), ("diagonal", 3), ("full", 40)])
def test_the_explicit_loss_converges_below_the_bound(covariance, width):
    criterion, features, labels = trained(covariance, width=width)  # 40 features: Σ is singular.
    logits = criterion.classifier(features)
    drawn = features.repeat(3000, 1, 1)
    for y in range(4):
        centred = features[labels == y] - features[labels == y].mean(0)
        if covariance == "full":  # Gaussian mixtures of the centred rows have their covariance.
            noise = torch.randn(3000, 15, 15).double() @ centred / math.sqrt(15)
        else:
            noise = torch.randn(3000, 15, width) * centred.std(0, correction=0)
        drawn[:, labels == y] += math.sqrt(2.0) * noise
    sampled = F.cross_entropy(criterion.classifier(drawn).flatten(0, 1), labels.repeat(3000))
    explicit = explicit_loss(criterion, logits, labels, samples=3000)
    assert explicit.item() == pytest.approx(sampled.item(), rel=0.02)
    assert F.cross_entropy(logits, labels) < explicit < criterion.bound(logits, labels)
    criterion.strength.final = 0
    close(explicit_loss(criterion, logits, labels, samples=2), F.cross_entropy(logits, labels))
