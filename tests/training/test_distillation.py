"""`semi.teacher`: a finished run labels the unlabelled images."""

import io
import shutil
import signal
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import segaug
from segaug.config import load_config
from segaug.errors import Stopped, UserError
from segaug.inference import Predictor
from segaug.run import Run
from segaug.training import Callbacks, train

TINY = [
    *("model.arch=fpn", "model.encoder=tu-test_resnet", "model.pretrained=false", "device=cpu"),
    *("train.precision=float32", "eval.precision=float32", "train.batch_size=4", "train.scale=1"),
    *(
        "model.options.decoder_pyramid_channels=16",
        "model.options.decoder_segmentation_channels=32",
    ),
    *("train.lr=0.01", "train.color_jitter=0", "loss.class_weights=none", "eval.window=none"),
]


def draw(root, name, colours, seed):
    labels = np.random.default_rng(seed).choice(np.uint8(colours), (2, 2))
    labels = labels.repeat(32, 0).repeat(32, 1)
    for kind, pixels in (
        ("images", 200 * np.eye(3, dtype=np.uint8)[labels] + seed),
        ("masks", labels),
    ):
        (path := root / kind / f"{name}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """The student's own training labels show no blue at all."""
    root = tmp_path_factory.mktemp("taught")
    for seed in range(12):
        draw(root / "all", f"train/{seed}", [0, 1, 2], seed)
    draw(root / "few", "train/a", [0, 1], 30)
    for seed in range(20, 23):
        for data in ("all", "few"):
            draw(root / data, f"val/{seed}", [0, 1, 2], seed)
    words = [f"data.root={root}/all", "data.classes=red,green,blue", "train.steps=50"]
    assert train(load_config(None, [*TINY, *words, f"out={root}/teacher"]))["miou"] > 0.8
    return root


@pytest.fixture
def student(taught, tmp_path):
    shutil.copytree(taught / "teacher", tmp_path / "teacher")
    words = [
        *(f"data.root={taught}/few", f"data.unlabelled={taught}/all/images/train"),
        *("data.classes={blue: 2, Red: 0, green: 1}", f"semi.teacher={tmp_path}/teacher"),
    ]
    return lambda *more: load_config(None, [*TINY, *words, f"out={tmp_path}/student", *more])


def stored(config):
    with zipfile.ZipFile(Run(config.out).pseudo_labels_file) as archive:
        return {it: np.array(Image.open(io.BytesIO(archive.read(it)))) for it in archive.namelist()}


def test_a_student_learns_a_class_that_only_its_teacher_has_seen(student):
    assert train(student("train.steps=50"))["iou"]["blue"] > 0.7


def test_classes_are_matched_by_name_and_the_teachers_others_ignored(student, taught):
    train(config := student("train.steps=3", "data.classes={green: 1, RED: 0, sky: 2}"))
    teacher = segaug.load(config.semi.teacher)
    masks = stored(config)
    assert len(masks) == 12
    for name, labels in masks.items():
        predicted = teacher.predict(taught / "all/images/train" / name)
        assert np.array_equal(labels, np.uint8([1, 0, 255])[predicted])


def test_the_teacher_labels_once_and_is_then_not_needed(student, interrupt, tmp_path, monkeypatch):
    class Impatient(Callbacks):
        def labelled(self, done, total):
            if done == 5:
                signal.raise_signal(signal.SIGINT)

    train(straight := student("train.steps=6", f"out={tmp_path}/straight"))
    calls, label = [], Predictor.label
    monkeypatch.setattr(Predictor, "label", lambda *call: calls.append(1) or label(*call))
    with pytest.raises(Stopped, match="step 0"):
        train(config := student("train.steps=6"), Impatient())
    interrupt(config, 3)
    assert len(calls) == 12
    shutil.rmtree(config.semi.teacher)
    train(config)
    weights = (load_file(Run(it.out).weights_file) for it in (config, straight))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert segaug.load(config.out).predict(np.zeros((40, 50, 3), np.uint8)).shape == (40, 50)


def test_a_budget_limits_the_labelling_and_a_vit_can_be_the_student(student, monkeypatch):
    monkeypatch.setattr("segaug.training.budget.seconds_per_image", lambda *_: 1)
    vit = ["model.arch=light", "model.encoder=tu-test_vit", "model.options={}"]
    train(config := student("train.minutes=0.01", *vit))
    assert len(stored(config)) == Run(config.out).config().semi.images == 8


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("data.unlabelled=none", "nothing to label"),
        ("semi.teacher=nowhere", "semi.teacher: .*nowhere is not a run"),
        ("data.classes=a,b,c", "same names"),
    ],
)
def test_what_cannot_teach_is_refused(student, word, message):
    with pytest.raises(UserError, match=message):
        train(student("train.steps=2", word))
