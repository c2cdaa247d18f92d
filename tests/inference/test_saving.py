"""What `predict` writes for stacks, GeoTIFFs and images in several files."""

import csv
import os

import numpy as np
import pytest
import tifffile
from PIL import Image

from segaug.config import DataConfig
from segaug.config.model import Format
from segaug.data import ClassMap
from segaug.errors import UserError
from segaug.evaluation import predictions_for_data
from segaug.inference.saving import PredictionJob

VALUES = {"dark": [3], "bright": [700]}
NOISE = np.random.default_rng(0).integers(0, 256, (4, 20, 30), np.uint8)


class LastBandIsBright:
    def __init__(self, classes):
        self.classes = ClassMap(classes)

    def label(self, images):
        return [np.uint8(image[..., -1] > 127.5) for image in images]


def predict(images, out, form=Format.TIFF, classes=VALUES, **data):
    PredictionJob(images, out, form, DataConfig(classes=classes, **data)).run(
        LastBandIsBright(classes)
    )


@pytest.mark.parametrize("form", [Format.INDEX, Format.TIFF])
@pytest.mark.parametrize("classes", [VALUES, {"dark": ["#000080"], "bright": ["#ff0000"]}])
def test_a_stack_gives_a_stack_that_can_be_scored(tmp_path, form, classes):
    truth = ClassMap(classes).decode(np.uint8(NOISE > 127))
    for kind, pixels in (("images", NOISE), ("masks", truth)):
        (tmp_path / kind).mkdir()
        photometric = "rgb" if pixels.ndim == 4 else "minisblack"
        tifffile.imwrite(tmp_path / kind / "s.tif", pixels, photometric=photometric)
    for _ in range(2):
        predict(tmp_path / "images", tmp_path / "out", form, classes)
    expected = truth if truth.ndim == 3 else NOISE > 127
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out/s.tif"), expected)
    data = DataConfig(images=tmp_path / "images", masks=tmp_path / "masks", classes=classes)
    scores = predictions_for_data(tmp_path / "out", data).score()
    assert (scores.miou, len(scores.images)) == (1, 4)


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("orientation", [1, 6])
def test_georeferencing_is_kept(tmp_path, byteorder, orientation):
    tags = [
        (33550, "d", 3, (10.0, 10.0, 0.0)),
        (33922, "d", 6, (0, 0, 0, 500_000.0, 4_649_776.0, 0)),
        (34735, "H", 12, (1, 1, 0, 2, 1026, 34737, 7, 0, 3072, 0, 1, 32633)),
        (34737, "s", 0, "UTM 33|"),
        (274, "H", 1, orientation),
    ]
    source = tmp_path / "tile.tif"
    options = {"photometric": "minisblack", "planarconfig": "separate", "byteorder": byteorder}
    tifffile.imwrite(source, NOISE.astype(np.uint16), extratags=tags, **options)
    predict(source, tmp_path / "out", bands=[[0, 255]] * 4)
    with Image.open(tmp_path / "out/tile.tif") as written:
        assert [written.tag_v2[code] for code, *_ in tags[:4]] == [it[3] for it in tags[:4]]
    expected = np.where(NOISE[3] > 127, 700, 3)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out/tile.tif"), expected)
    with pytest.raises(UserError, match="is an input of this command"):
        predict(source, tmp_path, bands=[[0, 255]] * 4)


def test_numbered_files_are_bands_only_if_they_add_up(tmp_path):
    (tmp_path / "in").mkdir()
    name = os.fsdecode(b"caf\xe9")
    for k in range(2):
        Image.fromarray(NOISE[k]).save(tmp_path / f"in/{name}_{k:04}.png")
    for count, files in ((2, 1), (1, 2)):
        predict(tmp_path / "in", tmp_path / f"{count}", Format.INDEX, bands=[[0, 255]] * count)
        written = sorted((tmp_path / f"{count}").iterdir())
        assert len(written) == files
        np.testing.assert_array_equal(np.array(Image.open(written[-1])) == 700, NOISE[1] > 127)


@pytest.mark.parametrize(
    ("names", "columns"),
    [(["0", "image"], ["0", "image (class)"]), (["=1+1", '道,"路"'], ["'=1+1", '道,"路"'])],
)
def test_areas_are_pixel_counts_under_names_that_stay_text(tmp_path, names, columns):
    (tmp_path / "in/deep").mkdir(parents=True)
    Image.fromarray(NOISE[0]).save(tmp_path / "in/@SUM(1).png")
    Image.fromarray(0 * NOISE[1]).save(tmp_path / "in/deep/0012.png")
    tifffile.imwrite(tmp_path / "in/s.tif", NOISE[2:], photometric="minisblack")
    out, classes = tmp_path / "new/areas.csv", {name: [9 - k] for k, name in enumerate(names)}
    for _ in range(2):
        predict(tmp_path / "in", out, Format.AREAS, classes)
    header, *rows = csv.reader(out.read_text(encoding="utf-8-sig").splitlines())
    assert header == ["image", *columns]
    assert out.read_bytes().startswith(b'"image"') == "".join(names).isascii()
    assert [row[0] for row in rows] == ["'@SUM(1).png", "deep/0012.png", "s.tif[0]", "s.tif[1]"]
    bright = (NOISE > 127).sum((1, 2)) * [1, 0, 1, 1]
    assert [[*map(int, row[1:])] for row in rows] == [[600 - it, it] for it in bright]

    out.write_text('"image","grade"\n"a.png",3\n')
    with pytest.raises(UserError, match="will not be replaced"):
        predict(tmp_path / "in", out, Format.AREAS, classes)
