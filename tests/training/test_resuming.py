"""What may change, and what may not, between two calls on one run's folder."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import segaug
from segaug.config import load_config
from segaug.errors import Stopped, UserError
from segaug.inference import Predictor
from segaug.run import FORMAT_VERSION, Run
from segaug.training import train
from segaug.training.objective import Objective

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMAT_1 = FIXTURES / "format-1"


def checkpoint(config):
    return torch.load(Run(config.out).checkpoint_files[0], weights_only=True)


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "format-1")


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path):
    shutil.copytree(FORMAT_1 / "data", tmp_path / "data")
    return shutil.copytree(FIXTURES / f"format-{request.param}", tmp_path, dirs_exist_ok=True)


def test_a_stored_run_predicts_and_scores_as_it_did(stored):
    model = segaug.load(stored / "finished", "cpu")
    logits = model.logits(stored / "data/images/clip0/00.png")
    np.testing.assert_allclose(logits, np.load(stored / "logits.npy"), atol=1e-4)
    scores = segaug.evaluate(stored / "finished", data=stored / "data", device="cpu")
    assert scores["confusion"] == model.metrics["confusion"]


def test_a_stored_run_that_was_stopped_ends_as_it_would_have(stored):
    runs = [Run(stored / name) for name in ("stopped", "finished")]
    start = torch.load(runs[0].checkpoint_files[0], weights_only=True)["model"]
    metrics = train(load_config(None, [f"out={stored}/stopped", f"data.root={stored}/data"]))
    ours, theirs = (load_file(run.weights_file) for run in runs)

    def distance(weights):
        return sum((weights[it] - theirs[it]).square().sum() for it in theirs if "weight" in it)

    # Another processor rounds otherwise. A lost moment or another sample is off by far more.
    assert distance(ours) < 0.01 * distance(start)
    losses = [[entry["loss"] for entry in run.log()] for run in runs]
    assert losses[0] == pytest.approx(losses[1], rel=1e-2)
    assert metrics["images"].keys() == runs[1].metrics()["images"].keys()


def test_a_finished_run_of_format_1_goes_on(released):
    run, data = Run(released / "finished"), released / "data"
    before = run.metrics()
    assert run.config().train.decay_norms
    model = segaug.train(out=run.folder, data=data, train={"steps": 60})
    assert model.metrics["images"].keys() == before["images"].keys()
    assert model.metrics["miou"] > before["miou"]
    assert [entry["step"] for entry in run.log()] == list(range(1, 61))


def test_going_on_never_loses_the_finished_weights(released, monkeypatch):
    run, forward = Run(released / "finished"), Objective.forward
    before = load_file(run.weights_file)
    monkeypatch.setattr(Objective, "forward", lambda *call: -forward(*call))  # It unlearns.
    segaug.train(out=run.folder, data=released / "data", train={"steps": 50})
    torch.testing.assert_close(load_file(run.best_weights_file), before, rtol=0, atol=0)


def test_what_the_command_leaves_out_comes_from_the_run(configure, interrupt, tmp_path):
    train(configure("train.lr=0.02", f"out={tmp_path / 'straight'}"))
    interrupt(configure("train.lr=0.02"), 3)
    train(load_config(None, [f"out={tmp_path / 'run'}"]))
    weights = (load_file(Run(tmp_path / name).weights_file) for name in ("run", "straight"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_classes_resume_as_they_were_given_but_not_otherwise(configure, interrupt):
    interrupt(configure("data.classes=road,car,sky"), 3)
    with pytest.raises(UserError, match=r"data\.classes was"):
        train(configure("data.classes=car,road,sky"))
    assert list(train(configure("data.classes=road,car,sky"))["iou"]) == ["road", "car", "sky"]


def test_moved_data_resumes(configure, interrupt, scenes, tmp_path):
    root = shutil.copytree(scenes, tmp_path / "data")
    interrupt(configure(f"data.root={root}"), 3)
    moved = root.rename(tmp_path / os.fsdecode(b"caf\xe9"))
    metrics = train(configure(f"data.root={moved}"))
    assert segaug.evaluate(tmp_path / "run")["miou"] == metrics["miou"]


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("change", ["added", "replaced"])
def test_changed_data_is_refused(configure, interrupt, scenes, tmp_path, finished, change):
    config = configure(f"data.root={shutil.copytree(scenes, tmp_path / 'data')}")
    train(config) if finished else interrupt(config, 3)
    image = next(config.data.root.glob("leftImg8bit/train/*/*.png"))
    if change == "added":
        mask = next(config.data.root.glob("gtFine/train/*/*labelIds.png"))
        shutil.copy(mask, mask.with_name("new_0_0_gtFine_labelIds.png"))
        image = image.with_name("new_0_0_leftImg8bit.png")
    Image.new("RGB", (70, 50)).save(image)
    with pytest.raises(UserError, match=rf"(?s){change}.*{image.stem}.*model\.init"):
        train(config)


def test_a_file_name_in_latin_1(configure, tmp_path):
    for split, value in (("train", 10), ("val", 20)):
        for kind, pixels in (("images", value), ("masks", 1)):
            (tmp_path / "data" / kind / split).mkdir(parents=True)
            picture = Image.fromarray(pixels * np.eye(48, dtype=np.uint8))
            picture.save(tmp_path / "data" / kind / split / os.fsdecode(b"caf\xe9.png"))
    metrics = train(configure(f"data.root={tmp_path}/data"))
    assert list(metrics["images"]) == [os.fsdecode(b"caf\xe9")]
    assert segaug.train(out=tmp_path / "run").metrics == metrics


def test_float16_after_another_precision_scales_its_loss_afresh(configure, interrupt):
    interrupt(configure("train.precision=bfloat16"), 3)
    train(configure("train.precision=float16"))
    assert checkpoint(configure())["optimiser"]["scaler"]["scale"] >= 2**13


def test_float16_after_format_1_scales_its_loss_afresh(released):
    words = [f"out={released}/stopped", f"data.root={released}/data", "train.precision=float16"]
    train(config := load_config(None, words))
    assert checkpoint(config)["optimiser"]["scaler"]["scale"] >= 2**10
    assert Run(config.out).config().train.decay_norms


def test_validation_that_runs_out_of_memory_loses_no_step(configure, monkeypatch):
    network = Predictor._network

    def small_memory(predictor, windows):
        if windows.shape[-1] > 32:
            raise torch.OutOfMemoryError
        return network(predictor, windows)

    monkeypatch.setattr(Predictor, "_network", small_memory)
    with pytest.raises(UserError, match=r"eval\.window"):
        train(configure("train.validate_every=4"))
    assert checkpoint(configure())["step"] == 4
    train(configure("eval.window=32"))
    assert [entry["step"] for entry in Run(configure().out).log() if "miou" in entry] == [4, 6]
    with pytest.raises(UserError, match="segaug evaluate"):
        train(configure("eval.flip=true"))


def test_ctrl_c_stops_a_validation_at_once(configure, monkeypatch):
    calls, network = [], Predictor._network

    def interrupted(predictor, windows):
        calls.append(signal.raise_signal(signal.SIGINT))
        return network(predictor, windows)

    with monkeypatch.context() as patch, pytest.raises(Stopped, match="step 6"):
        patch.setattr(Predictor, "_network", interrupted)
        train(configure())
    assert calls == []
    assert train(configure())["miou"] == Run(configure().out).log()[-1]["miou"]


def test_a_loss_that_is_not_finite_on_the_last_step_costs_only_that_step(configure, monkeypatch):
    forward = Objective.forward

    def spoiled(objective, *batch):
        return forward(objective, *batch) * (torch.inf if objective.criteria[0].step == 6 else 1)

    monkeypatch.setattr(Objective, "forward", spoiled)
    train(configure())
    run = Run(configure().out)
    assert [entry["loss"] is None for entry in run.log()] == [False] * 5 + [True]
    assert all(tensor.isfinite().all() for tensor in load_file(run.weights_file).values())


def test_a_finished_run_goes_on_with_more_steps_but_not_fewer(configure, interrupt, tmp_path):
    for name in ("straight", "run"):
        train(configure(f"out={tmp_path / name}"))
    before = Run(tmp_path / "run").log()
    train(configure("train.steps=12", f"out={tmp_path / 'straight'}"))
    interrupt(configure("train.steps=12"), 8)
    assert Run(tmp_path / "run").metrics() is None
    train(configure("train.steps=12"))
    assert Run(tmp_path / "run").log()[:6] == before
    weights = (load_file(Run(tmp_path / name).weights_file) for name in ("run", "straight"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    with pytest.raises(UserError, match=r"train\.steps was 12"):
        train(configure())
