"""`segaug.train` and `segaug.evaluate`, with the user's own module and Datasets."""

import copy
import json
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import segaug
from segaug import api
from segaug.data import read_image
from segaug.data.synthetic import draw_dataset
from segaug.errors import Stopped, UserError

SHORT = {"steps": 40, "batch_size": 4, "lr": 0.03, "scale": 1, "precision": "float32"}
TINY = {"arch": "linknet", "encoder": "tu-test_resnet", "pretrained": False}


class Net(nn.Module):
    def __init__(self, bands=3, classes=3):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(bands, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU())
        self.head = nn.Conv2d(8, classes, 1)

    def forward(self, images):
        features = self.body(images)
        features.view(len(features), -1)  # Fails on channels-last tensors.
        return self.head(features)


class Unusual(Net):
    def __init__(self):
        super().__init__()
        self.head = nn.ConvTranspose2d(8, 3, 2, 2)

    def forward(self, images):
        return {"out": self.head(self.body(images))}


def blocks(count, seed, form=lambda image, mask: (image, mask)):
    masks = np.random.default_rng(seed).integers(3, size=(count, 4, 4), dtype=np.uint8)
    masks = masks.repeat(16, 1).repeat(16, 2)
    return [form(200 * np.eye(3, dtype=np.uint8)[mask], mask) for mask in masks]


FORMS = {
    "arrays": lambda image, mask: (image, mask),
    "pictures": lambda image, mask: (Image.fromarray(image), Image.fromarray(mask)),
    "ToTensor": lambda image, mask: (
        torch.tensor(image).permute(2, 0, 1) / 255,
        torch.tensor(mask)[None].long(),
    ),
    "normalised, five bands": lambda image, mask: {
        "image": torch.tensor(image[..., [0, 0, 1, 1, 2]]).permute(2, 0, 1) / 50 - 2,
        "mask": torch.tensor(mask).long().index_fill(0, torch.tensor([0]), -100),
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_own_module_and_datasets(form, tmp_path):
    train, val = blocks(8, 0, FORMS[form]), blocks(2, 1, FORMS[form])
    bands = 5 if "five" in form else 3
    data = {"train": train, "val": val, "classes": ["a", "b", "c"]}
    model = segaug.train(data=data, model=Net(bands), train=SHORT, out=tmp_path)
    assert model.metrics["miou"] > 0.85
    assert "data:image/jpeg" in (tmp_path / "report.html").read_text()
    image = val[0]["image" if bands == 5 else 0]
    assert (model.predict(image) == blocks(2, 1)[0][1]).mean() > 0.9
    loaded = segaug.load(tmp_path, model=Net(bands))
    np.testing.assert_array_equal(loaded.logits(image), model.logits(image))
    assert segaug.evaluate(model, data=val)["iou"] == model.metrics["iou"]
    with pytest.raises(UserError, match="that module again"):
        segaug.load(tmp_path)


@pytest.mark.parametrize(("network", "width"), [(Net, 8), (Unusual, 3)])
def test_isda_reads_features_or_else_logits(network, width, tmp_path):
    module = network()
    model = segaug.train(data=blocks(10, 0), model=module, train=SHORT, out=tmp_path)
    state = torch.load(tmp_path / "checkpoint.pt", weights_only=True)
    assert state["isda"]["heads.0.statistics.mean"].shape == (3, width)
    assert model.run.log()[-1]["strength"] > 0
    assert len(model.metrics["images"]) == 2
    assert not any(layer._forward_hooks for layer in module.modules())


class Interrupting(list):
    reads = 0

    def __getitem__(self, index):
        self.reads += 1
        if self.reads == 80:
            signal.raise_signal(signal.SIGINT)
        return super().__getitem__(index)


def test_a_run_of_ones_own_resumes_on_the_same_items_alone(tmp_path):
    straight, settings = Net(), {"train": SHORT | {"ema": 0.9}, "out": tmp_path / "run"}
    stopped, resumed, train, val = copy.deepcopy(straight), Net(), blocks(8, 0), blocks(2, 1)
    segaug.train(data=(train, val), model=straight, **settings | {"out": tmp_path / "straight"})
    with pytest.raises(Stopped):
        segaug.train(data=(Interrupting(train), val), model=stopped, **settings)
    with pytest.raises(UserError, match="other data"):
        segaug.train(data=(blocks(8, 5), val), model=resumed, **settings)
    segaug.train(data=(train, val), model=resumed, **settings)
    torch.testing.assert_close(resumed.state_dict(), straight.state_dict(), rtol=0, atol=0)


def test_items_that_a_run_trained_on_are_not_scored(tmp_path):
    items = blocks(10, 0)
    model = segaug.train(data=items, model=Net(), train=SHORT | {"steps": 2}, out=tmp_path)
    assert segaug.evaluate(model, data=items)["confusion"] == model.metrics["confusion"]
    assert model.metrics["groups"] == 2
    assert sorted(api.review(model, data=items)["images"]) == [f"val[{k}]" for k in range(10)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": Net(classes=2)}, "the data has 3 classes"),
        ({"model": Net(bands=1)}, "The module fails"),
        ({"model": nn.Sequential(nn.Conv2d(3, 3, 1), nn.Softmax(1))}, "probabilities"),
        ({"model": "unet"}, "takes an nn.Module"),
        ({"data": torch.utils.data.DataLoader(blocks(2, 0))}, "not a DataLoader"),
        ({"data": blocks(4, 0, lambda image, mask: (image, mask / 255))}, "ToTensor"),
        ({"data": (blocks(4, 0), blocks(4, 0))}, "Every training image"),
        ({"train": {"step": 3}}, r"Did you mean train\.steps"),
        ({"epochs": 3}, "not a setting"),
    ],
)
def test_mistakes_raise(settings, message, tmp_path):
    with pytest.raises(UserError, match=message):
        segaug.train(**{"data": blocks(4, 0), "model": Net(), "out": tmp_path} | settings)


def global_state():
    return (
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        random.getstate(),
        dict(os.environ),
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        (torch.backends.cudnn.benchmark, torch.get_num_threads(), torch.is_grad_enabled()),
    )


@pytest.mark.parametrize("in_thread", [False, True])
def test_it_is_the_commands_twin_and_leaves_no_trace(tmp_path, segaug_command, capsys, in_thread):
    draw_dataset(tmp_path / "data", train=3, val=2, size=(50, 70))
    training = {"steps": 4, "batch_size": 2, "augment": [{"Affine": {"rotate": [-15, 15]}}]}

    def work():
        with torch.no_grad():
            return segaug.train(
                data=tmp_path / "data", model=TINY, train=training, out=tmp_path / "a"
            )

    before = global_state()
    with ThreadPoolExecutor() as pool:
        model = pool.submit(work).result() if in_thread else work()
    scores = segaug.evaluate(tmp_path / "a")
    assert global_state() == before
    printed = capsys.readouterr().out
    assert (
        printed.index("3 train, 2 validate")
        < printed.index("Expected time")
        < printed.index("mIoU")
    )
    assert scores == model.metrics
    if not in_thread:
        segaug_command("evaluate", tmp_path / "a", "--json", tmp_path / "scores.json", check=True)
        assert json.loads((tmp_path / "scores.json").read_text()) == scores


def test_pillows_limit_is_raised_only_while_reading(tmp_path, monkeypatch):
    Image.new("RGB", (9, 9)).save(tmp_path / "a.bmp")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 5)
    assert read_image(tmp_path / "a.bmp").shape == (9, 9, 3)
    assert Image.MAX_IMAGE_PIXELS == 5
