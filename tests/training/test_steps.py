import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from segaug.config.training import LossConfig
from segaug.training import build
from segaug.training.build import class_weights
from segaug.training.dice import dice_loss
from segaug.training.schedule import Schedule
from segaug.training.snapshot import Snapshot


def test_the_rate_rises_then_decays():
    rates = map(Schedule(1, 10, warmup=0.2, power=2), (0, 1, 2, 6, 9))
    assert list(rates) == pytest.approx([0.5, 1, 1, 0.25, 1 / 64])
    continued = map(Schedule(1, 30, warmup=0.1, power=0, restart=10), (10, 11, 12))
    assert list(continued) == [0.5, 1, 1]


def test_automatic_class_weights():
    weights = class_weights(LossConfig(weight_power=0.5), np.array([900, 100, 0]))
    assert weights[:2].tolist() == pytest.approx([1 / 1.2, 3 / 1.2])
    assert weights.isfinite().all()


def test_a_step_equals_plain_torch_with_and_without_accumulation(prepared):
    for passes in (1, 2):
        sgd = "train.optimizer=sgd train.lr=1 train.warmup=0 train.weight_decay=0 isda.strength=0"
        trainer, (batch,) = prepared(
            *sgd.split(), "train.batch_size=4", f"train.accumulate={passes}"
        )
        batch.labels[0, 5:] = 255  # The passes then weigh differently.
        model = trainer.model.eval()
        logits = F.interpolate(
            model(batch.images)[0].logits, model.padded_size((40, 40)), mode="bilinear"
        )
        loss = F.cross_entropy(
            logits[..., :40, :40],
            batch.labels.long(),
            trainer.objective.criteria[0].weight,
            ignore_index=255,
        )
        parameters = [p for p in model.parameters() if p.requires_grad]
        expected = [
            p - g for p, g in zip(parameters, torch.autograd.grad(loss, parameters), strict=True)
        ]
        torch.testing.assert_close(trainer.step(batch)[1]["loss"], loss.detach())
        torch.testing.assert_close(parameters, expected)


def learned(trainer):
    state = copy.deepcopy(trainer.state_dict())
    statistics = [tensor.clone() for tensor in trainer.objective.statistics()]
    return [*(state[part] for part in ("model", "teacher", "ema")), state["optimiser"], statistics]


@pytest.mark.parametrize("value", [torch.inf, -torch.inf, 1e30])
@pytest.mark.parametrize(
    ("layer", "settings"),
    [
        ("first", "train.optimizer=sgd"),
        ("first", "train.accumulate=2 train.batch_size=4 train.clip_grad=1"),
        ("last", "model.aux_weight=0.4"),
    ],
)
def test_a_step_that_overflows_leaves_no_trace(prepared, value, layer, settings):
    semi = "data.labelled_share=0.4", "semi.start=0", "train.ema=0.9"
    trainer, batches = prepared(*semi, *settings.split())
    for _ in range(2):
        trainer.step(*batches)
    before, calls = learned(trainer), []

    def overflow(module, inputs, output):
        calls.append(output)
        if len(calls) == trainer.passes:  # The passes before it were sound.
            output[0, :, 1:-1, 1:-1] = value if layer == "first" else torch.inf

    first = next(it for it in trainer.model.modules() if isinstance(it, torch.nn.Conv2d))
    with (first if layer == "first" else trainer.model.classifiers[0]).register_forward_hook(
        overflow
    ):
        assert trainer.step(*batches)[1]["loss"].isnan()
    torch.testing.assert_close(learned(trainer), before, rtol=0, atol=0)
    assert trainer.step(*batches)[1]["loss"].isfinite()
    assert not torch.equal(first.weight, next(it for it in before[0].values() if it.ndim == 4))


def test_the_guard_asks_the_device_for_no_value():
    """Meta tensors hold no values, so any wait for one raises."""
    snapshot = Snapshot(torch.nn.BatchNorm2d(3, device="meta").buffers())
    snapshot.restore_unless(~snapshot.has_overflowed())
    assert snapshot.has_overflowed().is_meta


def test_clipping_equals_torchs(prepared):
    sgd = "train.optimizer=sgd train.lr=1 train.warmup=0 train.weight_decay=0"
    moves = []
    for clip in ("none", 0.01):
        trainer, batches = prepared(*sgd.split(), f"train.clip_grad={clip}")
        before = [it.detach().clone() for it in trainer.model.parameters()]
        trainer.step(*batches)
        moves.append(
            [old - new for old, new in zip(before, trainer.model.parameters(), strict=True)]
        )
    norm = torch.cat([move.flatten() for move in moves[0]]).norm()
    assert norm > 0.1
    torch.testing.assert_close(moves[1], [0.01 * it / norm for it in moves[0]], atol=2e-7, rtol=0)


@pytest.mark.parametrize(
    "model", ["model.encoder=tu-resnet10t", "model.arch=dpt model.encoder=tu-test_vit"]
)
def test_rates_fall_towards_the_input_and_norms_do_not_decay(prepared, model):
    settings = "train.layer_decay=0.5", "train.encoder_lr_scale=0.1", "isda.strength=0"
    trainer, _ = prepared(*model.split(), *settings)
    optimiser = trainer.optimiser
    by_view = {
        id(it): group for group in optimiser.updates[0].param_groups for it in group["params"]
    }
    groups = {name: by_view[id(optimiser.views[p])] for name, p in optimiser.parameters.items()}
    scales = [group["lr_scale"] for name, group in groups.items() if name.startswith("encoder")]
    assert scales == sorted(scales)
    assert scales[0] <= scales[-1] / 4 < scales[-1] <= 0.1
    assert groups["main.classifier.weight"]["lr_scale"] == 1
    for name, parameter in optimiser.parameters.items():
        decays = parameter.ndim > 1 and not name.endswith(("pos_embed", "cls_token"))
        assert groups[name]["weight_decay"] == 0.01 * decays, name


def test_the_ema_follows_the_weights(prepared):
    trainer, batches = prepared("train.ema=0.15")
    expected = 0
    for decay in (0, 1 / 11, 0.15, 0.15):  # It warms up.
        trainer.step(*batches)
        expected = decay * expected + (1 - decay) * trainer.model.classifiers[0].weight.detach()
    torch.testing.assert_close(trainer.result.classifiers[0].weight, expected)


def test_dice_equals_its_formula():
    logits, cells = torch.randn(2, 4, 5, 6), torch.randint(3, (2, 5, 6))
    cells[0, 0] = 255
    probabilities, terms = logits.double().softmax(1), []
    for label in range(3):  # Class 3 is absent, and left out of the mean.
        own, truth = probabilities[:, label][cells != 255], (cells == label)[cells != 255]
        terms.append(1 - (2 * own[truth].sum() + 1) / (own.sum() + truth.sum() + 1))

    def enlarged(tensor):
        return tensor.repeat_interleave(4, -1).repeat_interleave(4, -2)

    for given in (logits, enlarged(logits)):
        assert dice_loss(given, enlarged(cells), 255) == pytest.approx(np.mean(terms), rel=1e-5)
    assert dice_loss(logits, torch.full((2, 20, 24), 255), 255) == 0


@pytest.mark.parametrize(
    "encoder", ["resnet18", "efficientnet_b0", "mobilenetv3_small_100", "regnety_002"]
)
def test_synchronised_batch_norm_keeps_the_network(prepared, encoder):
    trainer, (batch,) = prepared(f"model.encoder=tu-{encoder}")
    converted = build.synchronise_batch_norm(copy.deepcopy(trainer.model))
    assert not any(isinstance(it, torch.nn.BatchNorm2d) for it in converted.modules())
    for training in (True, False):
        torch.testing.assert_close(
            *(it.train(training)(batch.images) for it in (converted, trainer.model))
        )


@pytest.mark.parametrize(("least", "kept"), [(1, [0, 0, 255, 255, 255]), (3, [0, 0, 0, 255, 255])])
def test_hard_pixels(prepared, least, kept):
    trainer, _ = prepared("loss.hard_pixels=0.7", f"loss.hard_pixels_min={least}")
    chances = torch.tensor([0.1, 0.6, 0.8, 0.9, 0.1])
    logits = torch.stack([chances, 1 - chances]).log().view(1, 2, 1, 5)
    labels = torch.tensor([[[0, 0, 0, 0, 255]]], dtype=torch.uint8)
    assert (
        trainer.objective._hard(logits, labels, trainer.objective.hard_pixels).flatten().tolist()
        == kept
    )


def test_the_teacher_skips_padding_and_doubt_and_follows_the_student(prepared):
    semi = ["data.labelled_share=0.4", "semi.start=0", "train.crop=80", "train.scale=1"]
    trainer, batches = prepared(*semi, "semi.confidence=0", "semi.teacher_decay=0.25")
    weak, _, valid = batches[1]
    assert not valid.all()
    assert torch.equal(trainer.teacher.label(weak, valid) != 255, valid)
    weights = []
    for _ in range(2):
        trainer.step(*batches)
        weights.append(trainer.model.classifiers[0].weight.clone())
    torch.testing.assert_close(
        trainer.teacher.model.classifiers[0].weight, torch.lerp(*weights, 0.75)
    )
    trainer.teacher.confidence = 1
    assert (trainer.teacher.label(weak, valid) == 255).all()
