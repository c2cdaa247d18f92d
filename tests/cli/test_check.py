import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from segaug.cli import app
from segaug.data.synthetic import draw_dataset
from segaug.errors import UserError


def test_check_counts_pixels_and_draws_a_sheet(tmp_path, segaug_command):
    draw_dataset(tmp_path / "data", train=3, val=2, size=(32, 64))
    report, sheet = tmp_path / "check.json", tmp_path / "sheet.png"
    result = segaug_command(
        "check", f"data.root={tmp_path}/data", "--json", report, "--sheet", sheet
    )
    assert result.returncode == 0, result.stderr
    ids = np.array([Image.open(path) for path in tmp_path.rglob("*_labelIds.png")])
    counts = json.loads(report.read_text())
    assert counts["images"] == 5
    assert counts["pixels"]["car"] == (ids == 26).sum()
    assert counts["ignored"] == (ids < 7).sum()
    assert Image.open(sheet).width > 1000


def test_check_lists_every_bad_file_and_fails(tmp_path, segaug_command):
    draw_dataset(tmp_path, train=7, val=1, size=(32, 64))
    masks = list(tmp_path.rglob("*_labelIds.png"))
    for mask in masks:
        Image.new("L", (64, 32), 89).save(mask)
    result = segaug_command("check", f"data.root={tmp_path}")
    assert result.returncode == 1
    assert all(f"{mask} holds the value 89" in result.stdout for mask in masks)
    assert result.stderr == "error: The data has 8 problems, listed above.\n"


def test_checking_needs_no_torch():
    code = "import sys, segaug.cli.check, segaug.data.visualize; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def small_set(root):
    for kind in ("images", "masks"):
        (root / kind).mkdir(parents=True)
    for n, name in enumerate(["a", "b", os.fsdecode(b"caf\xe9")]):
        Image.new("RGB", (8, 8), (n, 0, 0)).save(root / f"images/{name}.png")
        Image.fromarray(np.eye(8, dtype=np.uint8)).save(root / f"masks/{name}.png")
    (root / "classes.json").write_text('{"pixels": 0, "problems": 1}')  # Like a result of check.
    return f"data.root={root}"


def check(*words):
    return CliRunner().invoke(app, ["check", *map(str, words)], catch_exceptions=False)


@pytest.mark.parametrize("option", ["--json", "--sheet", "--manifest"])
@pytest.mark.parametrize("target", ["classes.json", "masks/a.png", "notes.txt"])
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_no_output_replaces_a_file_of_the_users(tmp_path, option, target, link):
    data, file = small_set(tmp_path / "data"), tmp_path / "data" / target
    (tmp_path / "data/notes.txt").write_text("mine")
    before = file.read_bytes()
    if link:
        link(file, tmp_path / "link")
    with pytest.raises(UserError, match=f"will not be replaced. Give another {option}"):
        check(data, option, tmp_path / "link" if link else file)
    assert file.read_bytes() == before


def test_the_manifest_that_check_writes_can_be_corrected(tmp_path):
    data, file = small_set(tmp_path / "data"), tmp_path / "list.csv"
    with pytest.raises(UserError, match=r"caf.* is not UTF-8"):
        check(data, "--manifest", file)
    for path in list(tmp_path.rglob("caf*")):
        path.rename(path.with_stem("c"))
    check(data, "--manifest", file)
    assert file.read_text("utf-8-sig").splitlines()[0] == "image,mask,split,group"
    file.write_bytes(file.read_bytes().replace(b"train", b"test", 1))
    for _ in range(2):
        check(f"data.manifest={file}", "--json", tmp_path / "counts.json")
    counts = json.loads((tmp_path / "counts.json").read_text())
    assert counts["splits"] == {"train": 1, "val": 1, "test": 1}
    assert counts["pixels"] == {"pixels": 168, "problems": 24}


def test_a_bad_file_with_a_name_in_latin_1(tmp_path, segaug_command):
    data = small_set(tmp_path / "data")
    next(tmp_path.glob("data/masks/caf*")).write_text("no picture")
    result = segaug_command("check", data, "--json", tmp_path / "counts.json")
    assert result.stderr == "error: The data has 1 problem, listed above.\n"
    assert "cannot be read" in json.loads((tmp_path / "counts.json").read_text())["problems"][0]
