import json
import math

import pytest
import torch

from segaug.config import load_config
from segaug.config.reading import RECIPES
from segaug.errors import UserError
from segaug.run import Run
from segaug.training import train


@pytest.mark.parametrize("recipe", sorted(path.stem for path in RECIPES.glob("*.yaml")))
def test_every_recipe_takes_two_steps(recipe, scenes, tmp_path):
    small = "model.pretrained=false train.steps=2 train.batch_size=2 train.crop=49 train.scale=1"
    scene_classes = "data.classes=none data.ignore=none eval.window=none eval.scales=1"
    words = [*small.split(), *scene_classes.split(), f"data.root={scenes}", f"out={tmp_path}"]
    train(load_config(recipe, words))
    assert [math.isfinite(entry["loss"]) for entry in Run(tmp_path).log()] == [True, True]
    for path in tmp_path.glob("*.*t*"):
        path.unlink()  # The large models' files would add up to gigabytes.


def test_a_run_learns_and_fills_its_folder(configure):
    config = configure("train.steps=60", "train.lr=0.01", "train.validate_every=20")
    metrics, run = train(config), Run(config.out)
    log = run.log()
    assert [entry["step"] for entry in log] == list(range(1, 61))
    assert [entry["step"] for entry in log if "miou" in entry] == [20, 40, 60]
    assert sum(entry["loss"] for entry in log[-10:]) < 0.8 * sum(
        entry["loss"] for entry in log[:10]
    )
    assert log[-1]["miou"] == metrics["miou"] == json.loads(run.metrics_file.read_text())["miou"]
    assert run.config().data.classes
    assert list(run.folder.glob("tensorboard/events*"))


@pytest.mark.parametrize(
    ("base", "change"),
    [
        *(("mix.p=1", f"mix.kind={kind}") for kind in ("cutmix", "classmix", "mixup", "cutout")),
        ("", "train.optimizer=sgd"),
        ("", "train.precision=bfloat16"),
        ("", "train.augment=VerticalFlip"),
        ("train.weight_decay=1", "train.decay_norms=true"),
        ("", "loss.dice=1"),
        ("", "data.size=32"),
        ("", "isda.strength=0.5"),
        ("isda.strength=0.5", "isda.covariance=diagonal"),
        ("isda.strength=0.5", "isda.balance=1"),
        ("loss.hard_pixels_min=50", "loss.hard_pixels=0.01"),
        ("data.labelled_share=0.4", "semi.mix=cutmix"),
        ("data.labelled_share=0.4 isda.strength=0.5", "semi.consistency=1"),
    ],
)
def test_each_setting_changes_what_is_learned(configure, tmp_path, base, change):
    losses = []
    for name, words in (("base", base.split()), ("changed", [*base.split(), change])):
        train(configure(*words, "train.steps=3", f"out={tmp_path / name}"))
        losses.append(Run(tmp_path / name).log()[-1]["loss"])
    assert math.isfinite(losses[1])
    assert losses[0] != losses[1]


def test_unlabelled_images_count_only_from_their_start(configure, tmp_path):
    losses = []
    for weight in (0, 1):
        semi = ["data.labelled_share=0.4", "semi.start=0.5", f"semi.weight={weight}"]
        train(configure(*semi, "train.steps=4", f"out={tmp_path / str(weight)}"))
        losses.append([entry["loss"] for entry in Run(tmp_path / str(weight)).log()])
    assert [a == b for a, b in zip(*losses, strict=True)] == [True, True, False, False]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("model.arch=deeplabv3 model.encoder=resnet18 train.batch_size=1", "at least 2"),
        ("train.batch_size=3 train.accumulate=2", "multiple of 2"),
        ("train.crop=4000", "train.crop"),
        ("loss.class_weights=1,2", "each of the 19 classes"),
        ("data.root=/no/such/folder", "/no/such/folder"),
        ("device=cuda:99", "device cuda:99 is not available"),
    ],
)
def test_refusals_come_before_the_first_step_and_leave_the_folder_usable(
    configure, settings, message
):
    with pytest.raises(UserError, match=message):
        train(configure(*settings.split()))
    assert Run(configure().out).log() == []
    train(configure("train.steps=1"))


def test_a_diverging_run_stops_with_a_sound_checkpoint(configure):
    config = configure(
        "train.lr=1e30", "train.steps=200", "train.optimizer=sgd", "train.checkpoint_every=5"
    )
    with pytest.raises(UserError, match=r"not been finite.*train\.lr"):
        train(config)
    run = Run(config.out)
    assert len(run.log()) < 50
    state = torch.load(run.checkpoint_files[0], weights_only=True)
    assert all(tensor.isfinite().all() for tensor in state["model"].values())
    assert not run.weights_file.exists()
