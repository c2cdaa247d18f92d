import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from segaug.cli import app
from segaug.errors import UserError
from segaug.picking.coverage import VOCABULARIES, cover

TINY = ["model.encoder=tu-test_vit", "model.pretrained=false", "device=cpu"]
KINDS = {"red": (220, 20, 20), "green": (20, 220, 20), "blue": (20, 20, 220)}


@pytest.fixture
def photos(tmp_path):
    """Many of one kind, so that a random three would seldom show all three kinds."""
    (folder := tmp_path / "photos").mkdir()
    for kind, count in zip(KINDS, (20, 2, 2), strict=True):
        for number in range(count):
            pixels = np.full((30, 40, 3), KINDS[kind], np.uint8)
            pixels[0, 0, 0] += number
            Image.fromarray(pixels).save(folder / f"{kind}-{number}.png")
    return folder


def pick(images, count, out, *more):
    words = ["pick", images, "--count", count, "--out", out, *more, *TINY]
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return [Path(line) for line in out.read_text().splitlines()]


def kinds(paths):
    return sorted(path.name.partition("-")[0] for path in paths)


def test_the_lazy_choice_equals_trying_every_image():
    counts = np.random.default_rng(0).poisson(0.2, (41, sum(VOCABULARIES))).astype(np.uint8)
    held, expected = counts[40].astype(float), []
    for _ in range(40):
        worth = sum(
            words.mean(1)
            for words in np.split(
                (held + counts[:40]) / (held + counts[:40] + 1), np.cumsum(VOCABULARIES)[:-1], 1
            )
        )
        worth[expected] = -1
        expected.append(worth.argmax())
        held += counts[expected[-1]]
    assert cover(counts[:40], counts[40], 40) == expected


def test_the_picks_cover_every_kind_and_repeat(photos):
    picked = pick(photos, 3, out := photos / "list.txt")
    assert kinds(picked) == sorted(KINDS)
    assert all(path.is_file() for path in picked)
    colours = {colour for _, colour in Image.open(out.with_suffix(".png")).getcolors(1 << 20)}
    assert colours >= set(KINDS.values())
    assert pick(photos, 3, out) == picked


@pytest.mark.parametrize("form", ["list", "typed list", "data set", "setting"])
def test_what_is_labelled_is_not_picked_again_nor_its_like(photos, tmp_path, form):
    names = ["red-3.png", "green-0.png"]
    (tmp_path / "list").write_text("".join(f"{photos / name}\n" for name in names))
    (tmp_path / "typed list").write_text('red-3.png \r\n\r\n"photos/green-0.png"', "utf-8-sig")
    for name in names:
        for kind in ("images", "masks"):
            (tmp_path / "data set" / kind).mkdir(parents=True, exist_ok=True)
        shutil.copy(photos / name, tmp_path / "data set/images" / f"copy of {name}")
        Image.new("L", (40, 30)).save(tmp_path / "data set/masks" / f"copy of {name}")
    given = ["--labelled", tmp_path / form]
    if form == "setting":
        given = [f"data.root={tmp_path}/data set"]
    picked = pick(photos, 22, tmp_path / "next.txt", *given)
    assert kinds(picked[:1]) == ["blue"]
    assert {path.name for path in picked} == {path.name for path in photos.iterdir()} - set(names)


def test_damaged_images_and_copies_are_left_out(photos, tmp_path):
    (photos / "cut.png").write_bytes((photos / "red-0.png").read_bytes()[:60])
    shutil.copy(photos / "blue-0.png", photos / "blue-copy.png")
    assert len(set(pick(photos, 24, tmp_path / "a.txt"))) == 24
    with pytest.raises(UserError, match=r"(?s)cut\.png.*only 24 different"):
        pick(photos, 25, tmp_path / "b.txt")


def test_a_users_list_is_not_replaced(photos, tmp_path):
    (out := tmp_path / "train.txt").write_text("mine")
    with pytest.raises(UserError, match="will not be replaced"):
        pick(photos, 2, out)
    assert out.read_text() == "mine"


def test_in_a_file_progress_is_a_line_now_and_then(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("segaug.terminal.console.monotonic", itertools.count().__next__)
    words = ["pick", str(photos), "--count", "2", "--out", f"{tmp_path}/a.txt", *TINY]
    lines = CliRunner().invoke(app, words).output.splitlines()
    assert lines[1:3] == ["Encoding: 11/24", "Encoding: 22/24"]
