import numpy as np
import pytest
import torch
import torch.nn.functional as F

from segaug.config.training import LossConfig, TrainConfig
from segaug.data.loader import training_batches, unlabelled_batches
from segaug.training import Callbacks
from segaug.training.build import build_trainer, prepare_data
from segaug.training.distributed import Cluster
from segaug.training.objective import class_weights
from segaug.training.optimiser import learning_rate


def prepared(config, device="cpu"):
    cluster = Cluster(torch.device(device))
    config, dataset, weight = prepare_data(config, cluster, Callbacks())
    batches = [next(training_batches(dataset, config))]
    if dataset.unlabelled:
        batches.append(next(unlabelled_batches(dataset, config)))
    return build_trainer(config, dataset, weight, cluster), batches


def test_the_rate_rises_then_decays():
    train = TrainConfig(steps=10, warmup=0.2, lr=1, decay_power=2)
    rates = [learning_rate(train, step) for step in (0, 1, 2, 6, 9)]
    assert rates == pytest.approx([0.5, 1, 1, 0.25, 1 / 64])


def test_automatic_class_weights():
    weights = class_weights(LossConfig(weight_power=0.5), np.array([900, 100, 0]))
    assert weights[:2].tolist() == pytest.approx([1 / 1.2, 3 / 1.2])
    assert weights.isfinite().all()


def test_a_step_equals_plain_torch_with_and_without_accumulation(configure):
    for passes in (1, 2):
        sgd = "train.optimizer=sgd train.lr=1 train.warmup=0 train.weight_decay=0 isda.strength=0"
        trainer, (batch,) = prepared(
            configure(*sgd.split(), "train.batch_size=4", f"train.accumulate={passes}")
        )
        batch.labels[0, 5:] = 255  # The passes then weigh differently.
        model = trainer.model.eval()
        logits = F.interpolate(
            model(batch.images)[0].logits, model.padded_size((40, 40)), mode="bilinear"
        )
        loss = F.cross_entropy(
            logits[..., :40, :40], batch.labels.long(), trainer.objective.weight, ignore_index=255
        )
        parameters = [p for p in model.parameters() if p.requires_grad]
        expected = [
            p - g for p, g in zip(parameters, torch.autograd.grad(loss, parameters), strict=True)
        ]
        torch.testing.assert_close(trainer.step(batch)[1]["loss"], loss.detach())
        torch.testing.assert_close(parameters, expected)


def test_a_non_finite_step_changes_no_weight(configure):
    trainer, batches = prepared(configure("train.optimizer=sgd"))
    before = [parameter.clone() for parameter in trainer.model.parameters()]
    hook = trainer.model.classifiers[0].register_forward_hook(lambda *call: call[2] * torch.inf)
    trainer.step(*batches)
    torch.testing.assert_close(list(trainer.model.parameters()), before, rtol=0, atol=0)
    hook.remove()
    trainer.step(*batches)
    assert trainer.step(*batches)[1]["loss"].isfinite()


@pytest.mark.parametrize(("least", "kept"), [(1, [0, 0, 255, 255, 255]), (3, [0, 0, 0, 255, 255])])
def test_hard_pixels(configure, least, kept):
    trainer, _ = prepared(configure("loss.hard_pixels=0.7", f"loss.hard_pixels_min={least}"))
    chances = torch.tensor([0.1, 0.6, 0.8, 0.9, 0.1])
    logits = torch.stack([chances, 1 - chances]).log().view(1, 2, 1, 5)
    labels = torch.tensor([[[0, 0, 0, 0, 255]]], dtype=torch.uint8)
    assert trainer.objective._hard(logits, labels).flatten().tolist() == kept


def test_the_teacher_skips_padding_and_doubt_and_follows_the_student(configure):
    semi = ["data.labelled_share=0.4", "semi.start=0", "train.crop=80", "train.scale=1"]
    trainer, batches = prepared(configure(*semi, "semi.confidence=0", "semi.teacher_decay=0.25"))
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
    trainer.teacher.semi.confidence = 1
    assert (trainer.teacher.label(weak, valid) == 255).all()


@pytest.mark.gpu
@pytest.mark.parametrize(
    "settings",
    [
        "mix.kind=cutmix train.precision=bfloat16 loss.hard_pixels=0.7",
        "mix.kind=classmix train.precision=float16 train.optimizer=sgd train.accumulate=2",
        "data.labelled_share=0.4 semi.consistency=1 model.arch=fpn train.precision=bfloat16",
    ],
)
def test_a_gpu_step_never_waits(configure, settings):
    trainer, batches = prepared(
        configure(*settings.split(), "train.steps=30", "train.lr=0.01", "isda.margin=0.01"),
        "cuda:0",
    )
    batches = [type(batch)(*(tensor.pin_memory() for tensor in batch)) for batch in batches]
    losses = [trainer.step(*batches)[1]["loss"] for _ in range(6)]
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses += [trainer.step(*batches)[1]["loss"] for _ in range(20)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses[-1] < losses[0]
