"""Images of any depth and any number of bands."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from segaug.config import load_config, to_yaml
from segaug.data import Bands, check_dataset, page_count
from segaug.data.io import read_raster
from segaug.errors import UserError
from segaug.run import Run

SIZE = (72, 80)
FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1/finished"


def noise(bands, dtype="u2", low=1000, high=1400, seed=0):
    return np.random.default_rng(seed).uniform(low, high, (*SIZE, bands)).astype(dtype)


def planes(pixels):
    return np.moveaxis(pixels, 2, 0)


LAYOUTS = {
    "interleaved": lambda it: (it, {"photometric": "minisblack", "planarconfig": "contig"}),
    "planar": lambda it: (planes(it), {"photometric": "minisblack", "planarconfig": "separate"}),
    "pages": lambda it: (planes(it), {"photometric": "minisblack", "metadata": None}),
    "ome": lambda it: (planes(it), {"ome": True, "metadata": {"axes": "CYX"}}),
    "no options": lambda it: (it, {"photometric": "minisblack"}),
    "tiled, big-endian": lambda it: (
        it,
        {
            "photometric": "minisblack",
            "planarconfig": "contig",
            "tile": (16, 16),
            "byteorder": ">",
            "compression": "lzw",
        },
    ),
}


def add(folder, name, pixels, **options):
    folder.put(f"masks/{name}.png", np.eye(*SIZE, dtype=np.uint8))
    return folder.tiff(f"images/{name}.tif", pixels, **options)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("count", "dtype"), [(2, "u1"), (3, "i2"), (4, "u2"), (32, "f4")])
def test_every_band_is_read_and_scaled(folder, layout, count, dtype):
    raw = noise(count, dtype, 10, 110) + np.arange(count, dtype=dtype)
    pixels, options = LAYOUTS[layout](raw)
    path = add(folder, "a", pixels, **options)
    dataset = folder.open()
    assert not check_dataset(dataset).problems
    low, high = np.array(dataset.bands.ranges).T
    np.testing.assert_allclose(
        [low - np.arange(count), high - np.arange(count)], [[10] * count, [109] * count], atol=1.5
    )
    image = dataset.read(dataset.split("train")[0])[0]
    np.testing.assert_allclose(image, (raw - low) * 255 / (high - low), atol=1e-3)

    config = folder.config().model_copy(update={"data": dataset.config})
    stored = Bands.from_config(load_config(folder.put("config.yaml", to_yaml(config))).data)
    np.testing.assert_array_equal(stored.read(path), image)
    np.testing.assert_array_equal(stored.convert(raw), image)
    assert stored.page_count(path) == 1
    assert stored.preview(image).shape == (*SIZE, 3)


def test_three_planar_bands_of_8_bits_are_an_ordinary_picture(folder):
    raw = noise(3, "u1", 0, 255)
    pixels, options = LAYOUTS["planar"](raw)
    add(folder, "a", pixels, **options)
    dataset = folder.open()
    assert dataset.config.bands is None
    np.testing.assert_array_equal(dataset.read_image(dataset.split("val")[0]), raw)


@pytest.mark.parametrize(
    ("dtype", "fill", "declared"),
    [
        ("u2", 0, True),
        ("f4", -9999, True),
        ("f4", -9999, False),
        ("f4", -3.4028235e38, True),
        ("f4", np.nan, False),
        ("u2", 65535, False),
    ],
)
def test_glints_and_missing_pixels_leave_the_range_alone(folder, dtype, fill, declared):
    raw = noise(1, dtype)
    raw[:20], raw[30, :3] = fill, [[9000], [10_000], [11_000]]
    add(folder, "a", raw[..., 0], extratags=[(42113, "s", 0, str(fill))] * declared)
    dataset = folder.open()
    np.testing.assert_allclose(dataset.bands.ranges, [[1000, 1400]], atol=8)
    image = dataset.bands.convert(raw)
    assert image[30, 0, 0] == 510
    assert (image[:20] == 127.5).all() == (declared or np.isnan(fill))


def test_ranges_come_from_training_images_alone(folder):
    add(folder, "train/a", noise(3), photometric="rgb")
    add(folder, "val/a", noise(3, high=9000), photometric="rgb")
    assert np.max(folder.open().bands.ranges) < 1400


@pytest.mark.parametrize(
    ("alpha", "count"), [(255, 3), (np.tri(*SIZE) * 255, 3), (noise(1, "u1", 0, 200)[..., 0], 4)]
)
def test_a_fourth_channel_is_a_band_unless_it_is_transparency(folder, alpha, count):
    pixels = noise(4, "u1", 0, 255)
    pixels[..., 3] = alpha
    folder.put("images/a.png", pixels)
    folder.put("masks/a.png", np.eye(*SIZE, dtype=np.uint8))
    settings = [(), ("data.bands=rgb",), ("data.bands=all",)]
    assert [folder.open(*it).bands.count for it in settings] == [count, 3, 4]


@pytest.mark.parametrize("count", [1, 3])
def test_a_pil_image_gives_what_its_file_does(folder, count):
    raw, path = noise(count), folder.root / "deep.png"
    path.write_bytes(imagecodecs.png_encode(raw))
    bands = Bands([(1000, 1400)] * count, dtype="uint16")
    np.testing.assert_allclose(bands.read(path), (raw - 1000.0) * 255 / 400, atol=1e-3)
    exif = Image.Exif()
    exif[274] = 6
    turned = folder.put("a.jpg", Image.fromarray(noise(3, "u1", 0, 255)), exif=exif)
    for reader, file in ((bands, path), (Bands(), path), (Bands(), turned)):
        np.testing.assert_array_equal(reader.convert(Image.open(file)), reader.read(file))


def test_images_of_another_kind_are_refused(folder):
    for name in "abc":
        add(folder, name, noise(4, seed=ord(name)), photometric="minisblack", planarconfig="contig")
    odd = add(folder, "d", noise(3), photometric="rgb")
    dataset = folder.open()
    assert check_dataset(dataset).problems == [
        f"{odd} has 3 bands, but the training images have 4. "
        "Give images with the same bands, in the same order."
    ]
    for pixels in (noise(4, "u1", 0, 255), noise(4, "f4", 0, 1)):
        with pytest.raises(UserError, match="Give it on their scale"):
            dataset.bands.convert(pixels)
    np.testing.assert_array_equal(
        dataset.bands.convert(noise(4).astype(float)), dataset.bands.convert(noise(4))
    )
    with pytest.raises(UserError, match="has 4 bands, but the training images have 3"):
        Bands().read(folder.root / "images/a.tif")


def test_12_bits_among_8_bit_pictures_are_named(folder):
    add(folder, "a", noise(3, "u1", 0, 255))
    add(folder, "b", noise(1, high=4095)[..., 0])
    (problem,) = check_dataset(folder.open()).problems
    assert "b.tif has 16 bits" in problem


@pytest.mark.parametrize("count", [1, 3])
def test_a_run_of_8_bit_pictures_refuses_12_bits(folder, count):
    add(folder, "a", noise(3, "u1", 0, 255))
    bands, raw = Bands.from_config(folder.open().config), noise(count, high=4095)
    deep, full = folder.tiff("12.tif", raw.squeeze()), folder.tiff("16.tif", raw.squeeze() << 4)
    with pytest.raises(UserError, match=r"12\.tif holds uint16 values up to 4094.*to 8 bits"):
        bands.read(deep)
    assert bands.read(full).max() == 255
    assert Bands.from_config(Run(FORMAT_1).config().data).read(deep).max() <= 16


def test_channels_of_a_hyperstack_and_overviews(folder):
    raw = np.arange(5 * 2 * 6 * 7, dtype=np.uint16).reshape(5, 2, 6, 7)
    path = folder.tiff("z.tif", raw, imagej=True, metadata={"axes": "ZCYX"})
    assert page_count(path) == 5
    np.testing.assert_array_equal(planes(read_raster(path, 3).pixels), raw[3])
    path = folder.tiff("cog.tif", noise(1)[..., 0], metadata=None)
    folder.tiff("cog.tif", noise(1)[::2, ::2, 0], append=True, subfiletype=1, metadata=None)
    assert page_count(path) == 1


def test_broken_and_oversized_tiffs_are_named(folder):
    add(folder, "a", noise(33), photometric="minisblack", planarconfig="contig")
    cut = add(folder, "b", noise(3), photometric="rgb", compression="zlib")
    cut.write_bytes(cut.read_bytes()[:-3000])
    add(folder, "c", noise(3), photometric="rgb").write_bytes(b"II*\0junk")
    problems = "\n".join(check_dataset(folder.open()).problems)
    for words in (
        "a.tif has 33 bands, and the limit is 32",
        "b.tif cannot be read",
        "c.tif cannot be read",
    ):
        assert words in problems
