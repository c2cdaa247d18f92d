"""The commands of docs/how-to.md, as they stand, on tiny data and with tiny models."""

import csv
import json
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import segaug
from segaug.cli import app
from segaug.data.synthetic import draw_dataset

ROOT = Path(__file__).parents[1]
FORMAT_1 = ROOT / "tests/fixtures/format-1"
SECTIONS = dict(
    section.split("\n", 1)
    for section in (ROOT / "docs/how-to.md").read_text(encoding="utf-8").split("\n## ")[1:]
)
SHORT = "device=cpu train.steps=4 train.batch_size=2 train.crop=32 eval.precision=float32"
VIT = "model.arch=light model.encoder=tu-test_vit model.pretrained=false data.size=48"
CNN = "model.encoder=tu-test_resnet model.pretrained=false"
SHALLOW = "model.arch=unet model.options.encoder_depth=2 model.options.decoder_channels=8,4"


@pytest.fixture(autouse=True)
def offline_and_elsewhere(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)


def blocks(title, language="sh"):
    return re.findall(rf"^```{language}\n(.*?)^```", SECTIONS[title], re.DOTALL | re.MULTILINE)


def follow(script, *models):
    """Run commands, and give what they print. Each that builds a model gets one of `models`."""
    printed, unused = "", list(models)
    for line in "".join(script).replace("\\\n", "").splitlines():
        program, *words = shlex.split(line, comments=True)
        if program == "python":
            subprocess.run([sys.executable, *words], check=True)
            continue
        if words[0] in ("train", "pick"):
            words += f"{SHORT} {unused.pop(0)}".split()
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert (program, result.exit_code) == ("segaug", 0), result.output
        printed += result.output
    return printed


def test_my_own_masks():
    shutil.copytree(FORMAT_1 / "data", "my-data")
    shutil.copytree(FORMAT_1 / "data/images/clip0", "photos")
    follow(blocks("Train on my own masks"), VIT)
    assert {"report.html", "review.html"} < {path.name for path in Path("runs/mine").iterdir()}
    _, *rows = csv.reader(Path("areas.csv").read_text().splitlines())
    assert len(rows) == 4
    for name, *areas in rows:
        mask = np.array(Image.open(Path("masks", name)))
        assert [*map(int, areas)] == np.bincount(mask.ravel(), minlength=3).tolist()


def test_twenty_labels():
    rng, masks = np.random.default_rng(0), {}
    for folder in ("photos", "labelled/images", "labelled/masks"):
        Path(folder).mkdir(parents=True)
    for name in (f"{number}.png" for number in range(26)):
        masks[name] = rng.integers(3, size=(4, 4), dtype=np.uint8).repeat(16, 0).repeat(16, 1)
        Image.fromarray(200 * np.eye(3, dtype=np.uint8)[masks[name]]).save(Path("photos", name))
    picking, training = blocks("Get by with twenty labels")
    follow(picking, VIT)
    for path in map(Path, Path("to-label.txt").read_text().splitlines()):
        shutil.copy(path, "labelled/images")
        Image.fromarray(masks[path.name]).save(Path("labelled/masks", path.name))
    follow(training, VIT, f"{CNN} {SHALLOW}")
    assert len(zipfile.ZipFile("runs/small/pseudo-labels.zip").namelist()) == 26 - 20
    assert Path("small.onnx").stat().st_size


def test_fine_tuning_and_deploying():
    shutil.copytree(FORMAT_1 / "finished", "runs/mine")
    shutil.copytree(FORMAT_1 / "data", "new-data")
    Path("new-data/classes.txt").write_text("ground\nred\nblue")
    Image.open(FORMAT_1 / "data/images/clip0/00.png").save("photo.jpg")
    assert "95% interval of the difference" in follow(blocks("Fine-tune and deploy"), "")
    exec(*blocks("Fine-tune and deploy", "python"), names := {})
    assert (names["labels"][0] == segaug.load("runs/tuned").predict("photo.jpg")).mean() > 0.99


def test_cityscapes():
    draw_dataset(Path("cityscapes"), train=2, val=2, test=2, size=(64, 96))
    follow(blocks("Train on Cityscapes"), f"{CNN} train.crop=64")
    assert "iiou" in json.loads(Path("scores.json").read_text())
    assert sum(name.endswith(".png") for name in zipfile.ZipFile("submission.zip").namelist()) == 2
