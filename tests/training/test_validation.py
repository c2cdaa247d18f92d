"""Which weights are kept, how they are scored, and starting from them."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import segaug
from segaug.config import load_config
from segaug.errors import UserError
from segaug.run import Run
from segaug.training import train
from segaug.training.trainer import Trainer


@pytest.mark.parametrize("which", ["last", "best"])
def test_the_best_weights_are_kept_beside_the_last(configure, monkeypatch, capsys, which):
    step = Trainer.step

    def spoil_the_end(trainer, *batches):
        result = step(trainer, *batches)
        if trainer.steps_done == 30:
            trainer.model.classifiers[0].weight.data.neg_()
        return result

    monkeypatch.setattr(Trainer, "step", spoil_the_end)
    settings = "train.steps=30", "train.lr=0.01", "train.validate_every=10", f"eval.weights={which}"
    metrics, run = train(config := configure(*settings)), Run(config.out)
    scores = {entry["step"]: entry["miou"] for entry in run.log() if "miou" in entry}
    expected = {"best": max(scores.values()), "last": scores[30]}
    assert expected["best"] > expected["last"]
    assert metrics["miou"] == expected[which]
    for weights, miou in expected.items():
        scored = segaug.evaluate(run.folder, eval={"weights": weights}, device="cpu")
        assert scored["miou"] == miou
        assert f"with the {weights} weights" in capsys.readouterr().out


class SeesOnlyCrops(torch.nn.Module):
    """Right on inputs of a crop's size, and blind on larger ones."""

    def __init__(self, blind):
        super().__init__()
        self.blind, self.gain = blind, torch.nn.Parameter(torch.tensor(1.0))

    def forward(self, images):
        gain = -self.gain if self.blind and images.shape[-1] > 64 else self.gain
        return torch.cat([-images[:, :1], images[:, :1]], 1) * gain


@pytest.mark.parametrize(
    ("blind", "setting", "window"),
    [(True, {}, (64, 64)), (False, {}, None), (True, {"window": None}, None)],
)
def test_windows_are_used_where_whole_images_fail(tmp_path, blind, setting, window):
    masks = np.random.default_rng(0).integers(2, size=(4, 4, 4), dtype=np.uint8).repeat(40, 1)
    items = [(255 * np.dstack([mask] * 3), mask) for mask in masks.repeat(40, 2)]
    settings = {"train": {"steps": 1, "crop": 64}, "eval": setting, "out": tmp_path}
    model = segaug.train(data=(items[:3], items[3:]), model=SeesOnlyCrops(blind), **settings)
    assert model.config.window == window
    assert model.metrics["miou"] == (0 if blind and not window else 1)
    assert (model.predict(items[3][0]) == items[3][1]).mean() == model.metrics["miou"]


def test_fine_tuning_matches_classes_by_name(configure, scenes, tmp_path):
    train(first := configure("data.classes=road,car,sky", "data.size=64", "model.aux_weight=0.4"))
    words = [f"data.root={scenes}", f"model.init={first.out}", "data.classes=sky,person,road"]
    words += ["train.steps=1", "train.lr=1e-12", "train.batch_size=2", "device=cpu"]
    train(second := load_config(None, [*words, f"out={tmp_path / 'second'}"]))
    stored = Run(second.out).config()
    assert (stored.model.arch, stored.data.size) == ("linknet", 64)
    old, new = (load_file(Run(config.out).weights_file) for config in (first, second))
    for name in ("main.classifier.weight", "main.classifier.bias"):
        torch.testing.assert_close(new[name][[0, 2]], old[name][[2, 0]])
        assert not torch.allclose(new[name][1], old[name][1])
    torch.testing.assert_close(*(it["encoder.model.conv1.0.weight"] for it in (old, new)))

    with pytest.raises(UserError, match=r"model\.arch was linknet"):
        train(load_config(None, [*words, "model.arch=unet", f"out={tmp_path / 'third'}"]))
    best = f"model.init={Run(first.out).best_weights_file}"
    train(load_config(None, [*words, best, f"out={tmp_path / 'third'}"]))
