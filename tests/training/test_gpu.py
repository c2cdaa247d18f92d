"""Whole steps and runs on a GPU."""

import numpy as np
import pytest
import torch

import segaug
from segaug.config import load_config
from segaug.picking.job import PickJob
from segaug.run import Run
from segaug.training import train

pytestmark = pytest.mark.gpu
LIGHT = ["model.encoder=tu-test_vit", "model.pretrained=false"]


@pytest.fixture
def default(blocks, tmp_path):
    words = [*LIGHT, f"data.root={blocks}", f"out={tmp_path}/run", "train.workers=2"]
    return lambda *more: load_config(None, [*words, *more])


@pytest.mark.parametrize(
    "settings",
    [
        "mix.kind=cutmix train.precision=bfloat16 loss.hard_pixels=0.7",
        "mix.kind=classmix train.precision=float16 train.optimizer=sgd train.accumulate=2",
        "data.labelled_share=0.4 semi.consistency=1 model.arch=fpn train.precision=bfloat16",
        "loss.dice=1 train.ema=0.9 train.clip_grad=1 train.optimizer=muon",
    ],
)
def test_a_gpu_step_never_waits(prepared, settings):
    words = "train.steps=30 train.lr=0.01 isda.margin=0.01 device=cuda"
    trainer, batches = prepared(*settings.split(), *words.split())
    batches = [type(batch)(*(tensor.pin_memory() for tensor in batch)) for batch in batches]
    losses = [trainer.step(*batches)[1]["loss"] for _ in range(6)]
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses += [trainer.step(*batches)[1]["loss"] for _ in range(20)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("words", ["train.frozen=1", "train.ema=0.9", "data.labelled_share=0.5"])
def test_the_default_model_learns_and_resumes(default, interrupt, caplog, precision, words):
    config = default("train.steps=160", "train.views=24", f"train.precision={precision}", words)
    interrupt(config, 70)
    miou = train(config)["miou"]
    assert miou > 0.8
    assert segaug.evaluate(config.out, device="cpu")["miou"] == pytest.approx(miou, abs=0.02)
    assert not any("cannot be used" in line for line in caplog.messages)


def test_a_timed_run_is_reviewed_teaches_and_is_compared(default, blocks, tmp_path):
    train(config := default("train.minutes=0.3"))
    assert Run(config.out).metrics()["miou"] > 0.8
    segaug.review(config.out)

    student = "model.encoder=tu-test_resnet", "data.labelled_share=0.5", "train.steps=100"
    train(other := default(*student, f"semi.teacher={config.out}", f"out={tmp_path}/student"))
    gap = Run(other.out).metrics()["miou"] - Run(config.out).metrics()["miou"]
    assert segaug.compare(config.out, other.out)["difference"] == pytest.approx(gap, abs=0.01)

    predictor, images = segaug.load(config.out), sorted(blocks.glob("images/train/*"))
    assert np.mean(np.equal(predictor(images), [predictor(it) for it in images])) > 0.99


def test_picking_agrees_with_the_cpu(blocks, tmp_path):
    def picked(device):
        config = load_config(None, [*LIGHT, "eval.precision=float32", f"device={device}"])
        job = PickJob(blocks / "images/train", 3, tmp_path / f"{device}.txt", [], config)
        return job.run(lambda: None)

    assert picked("cuda") == picked("cpu")
