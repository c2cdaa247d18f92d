"""No command replaces one of its inputs, a file of a run, or a file of the user's."""

import csv
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import segaug
from segaug.cli import app
from segaug.errors import UserError

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1"
COMMANDS = {
    "evaluate": "evaluate finished data.root=data --json",
    "score": "score data/masks data.root=data --json",
    "check": "check my.yaml --json",
    "sheet": "check my.yaml --sheet",
    "review": "review finished data.root=data --json",
    "compare": "compare finished finished data.root=data --json",
    "areas": "predict finished data/images --format areas --out",
    "export": "export finished --out",
    "predict": "predict finished data/images --format coco --out",
}
SUFFIXES = {"export": "onnx", "areas": "csv"}
VICTIMS = [
    "finished/model.safetensors",
    "finished/metrics.json",
    "finished/config.yaml",
    "my.yaml",
    "data/classes.txt",
    "data/masks/clip0/00.png",
    "notes.json",
]


def command(line, *more):
    result = CliRunner().invoke(app, [*line.split(), *more], catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMAT_1, tmp_path / "work"))
    Path("my.yaml").write_text("data: {root: data}")
    Path("data/classes.txt").write_text("ground\nred\nblue")
    Path("notes.json").write_text('{"mine": 1}')


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_nothing_of_value_is_replaced(name, link):
    for index, victim in enumerate(VICTIMS):
        target = victim
        if link:
            link(victim, target := f"link{index}.{SUFFIXES.get(name, 'json')}")
        before = contents()
        if (name, link, victim) == ("score", os.link, "finished/metrics.json"):
            # These are scores, and no input here. Only the second name is given to the new ones.
            command(COMMANDS[name], target)
            before[Path(target)] = Path(target).read_bytes()
        else:
            with pytest.raises(UserError):
                command(COMMANDS[name], target)
        assert contents() == before


def test_a_stopped_run_is_not_made_to_look_finished():
    with pytest.raises(UserError, match="belongs to the run"):
        command(COMMANDS["evaluate"], "stopped/metrics.json")


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"sheet", "predict"}))
def test_a_commands_own_earlier_output_is_replaced(name):
    target = Path(f"finished/result.{SUFFIXES.get(name, 'json')}")
    command(COMMANDS[name], str(target))
    written = target.stat().st_ino
    command(COMMANDS[name], str(target))
    assert target.stat().st_ino != written


@pytest.fixture
def frames():
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"FFV1"), 10, (40, 32))
    paths = sorted(Path("data/images").rglob("*.png"))
    for path in paths:
        writer.write(cv2.imread(str(path)))
    writer.release()
    return paths


def test_a_video_gives_the_labels_of_each_frame(frames):
    for _ in range(2):
        command("predict finished clip.avi --out out")
    written = [np.array(Image.open(path)) for path in sorted(Path("out").iterdir())]
    np.testing.assert_array_equal(written, segaug.load("finished").predict(frames))


def test_a_video_gives_the_areas_of_each_frame(frames):
    command("predict finished clip.avi --format areas --out out")
    _, *rows = csv.reader(Path("out/areas.csv").read_text().splitlines())
    assert rows == [
        [f"clip.avi[{number}]", *(str(np.sum(labels == label)) for label in range(3))]
        for number, labels in enumerate(segaug.load("finished").predict(frames))
    ]


def test_a_video_gives_a_video_but_never_over_one(frames):
    command("predict finished clip.avi --format overlay --out shown.mp4")
    capture = cv2.VideoCapture("shown.mp4")
    assert [capture.get(key) for key in (cv2.CAP_PROP_FRAME_COUNT, cv2.CAP_PROP_FPS)] == [12, 10]
    with pytest.raises(UserError, match="an input of this command"):
        command("predict finished shown.mp4 --format overlay --out shown.mp4")
    with pytest.raises(UserError, match="lossy"):
        command("predict finished clip.avi --out labels.mp4")
    Path("broken.mp4").write_text("no video")
    with pytest.raises(UserError, match=r"broken\.mp4 cannot be read"):
        command("predict finished broken.mp4 --out out")
