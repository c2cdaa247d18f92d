import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from segaug.data import check_dataset, list_images, raster, read_image, read_mask
from segaug.errors import UserError

COLORS = np.array([(0, 0, 0), (200, 10, 0), (0, 10, 200), (92, 92, 92)], np.uint8)
TABLE = "{a: '#000000', b: '#c80a00', c: '#000ac8', d: '#5c5c5c'}"


def with_palette(indices, colors):
    picture = Image.fromarray(indices)
    picture.putpalette(colors.tobytes())
    return picture


FORMS = {
    "grey": (lambda m: m, "4"),
    "equal channels": (lambda m: np.dstack([m] * 3), "4"),
    "palette": (lambda m: with_palette(m, COLORS[::-1]), "4"),
    "16 bits": (lambda m: m * np.uint16(300), "[0,300,600,900]"),
    "rgb": (lambda m: COLORS[m], TABLE),
    "rgba": (lambda m: np.dstack([COLORS[m], np.full_like(m, 255)]), TABLE),
    "renumbered palette": (lambda m: with_palette(3 - m, COLORS[::-1]), TABLE),
}


@pytest.mark.parametrize("form", FORMS)
@given(
    mask=arrays(np.uint8, st.tuples(*[st.integers(1, 9)] * 2), elements=st.integers(0, 3)),
    suffix=st.sampled_from(["png", "tif"]),
)
def test_any_mask_in_any_form_reads_back(new_folder, form, mask, suffix):
    folder, (save_as, classes) = new_folder(), FORMS[form]
    folder.pair("a", save_as(mask), suffix)
    dataset = folder.open(f"data.classes={classes}")
    labels = dataset.read_labels(dataset.split("train")[0])
    assert labels.tolist() == mask.tolist()
    assert check_dataset(dataset).pixels.tolist() == np.bincount(mask.ravel(), minlength=4).tolist()
    assert (dataset.classes.encode(dataset.classes.decode(labels), "a") == mask).all()


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "CMYK", "I;16"])
def test_every_kind_of_image_becomes_rgb(folder, mode):
    grey = np.array([[0, 51, 255]], np.uint8)
    deep = Image.fromarray(grey * np.uint16(257))
    path = folder.put("a.tif", deep if mode == "I;16" else Image.fromarray(grey).convert(mode))
    assert read_image(path).tolist() == np.dstack([grey] * 3).tolist()


@pytest.mark.parametrize(("orientation", "turns"), [(6, 1), (3, 2), (8, 3)])
def test_exif_orientation_lines_up_with_an_upright_mask(folder, orientation, turns):
    mask = np.zeros((32, 48), np.uint8)
    mask[:16, :16] = 255
    exif = Image.Exif()
    exif[274] = orientation
    folder.put("masks/a.png", mask)
    folder.put("images/a.JPG", Image.fromarray(np.rot90(mask, turns)), exif=exif)
    dataset = folder.open()
    image, labels = dataset.read(dataset.split("train")[0])
    assert ((image[..., 0] > 128) == labels).all()


def test_a_shape_drawn_in_alpha_alone(folder):
    rgba = np.zeros((1, 2, 4), np.uint8)
    rgba[0, 1, 3] = 255
    assert read_mask(folder.put("a.png", rgba)).tolist() == [[0, 255]]


def test_litter_is_skipped(folder):
    for name in ("._x.png", "Thumbs.db", "__MACOSX/x.png", ".ipynb_checkpoints/x.png"):
        folder.put(name, "litter")
    image = folder.put("sub/x.PNG")
    assert list_images(folder.root) == [image]


def test_an_image_past_the_limit_is_refused(folder, monkeypatch):
    monkeypatch.setattr(raster, "MAX_PIXELS", 15)
    with pytest.raises(UserError, match="the limit"):
        read_image(folder.put("a.png"))


@pytest.mark.parametrize("orientation", [1, 3])
def test_reading_only_the_top_rows_gives_the_same_rows(folder, orientation):
    noise = np.random.default_rng(0).integers(0, 256, (300, 200, 3), np.uint8)
    exif = Image.Exif()
    exif[274] = orientation
    path = folder.put("a.png", Image.fromarray(noise), exif=exif)
    upright = noise if orientation == 1 else noise[::-1, ::-1]
    assert (read_image(path, rows=70)[:70] == upright[:70]).all()
