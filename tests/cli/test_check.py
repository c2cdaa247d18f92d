import json
import subprocess
import sys

import numpy as np
from PIL import Image

from segaug.data.synthetic import draw_dataset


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
