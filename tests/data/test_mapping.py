import cv2
import numpy as np
import pytest
from PIL import Image

from segaug.config import load_config, to_yaml
from segaug.data import ClassMap, check_dataset, open_dataset
from segaug.data.class_files import Row, read_class_file
from segaug.errors import UserError


def stripes(values):
    return np.array([values] * 4, np.min_scalar_type(max(values))).repeat(2, axis=1)


def disc(value=255):
    return cv2.circle(np.zeros((64, 64), np.uint8), (30, 30), 20, value, -1)


@pytest.mark.parametrize(
    ("values", "settings", "labels"),
    [
        ([0, 255], [], [0, 1]),
        ([0, 255], ["data.classes=no,yes"], [0, 1]),
        ([0, 128, 255], [], [0, 1, 2]),
        ([0, 1, 255], [], [0, 1, 255]),
        ([0, 1, 255], ["data.ignore=[0]"], [255, 0, 1]),
        ([1, 2, 3], [], [0, 1, 2]),
        ([1, 2, 3], ["data.classes=[a,b,c]"], [0, 1, 2]),
        ([0, 1, 300], [], [0, 1, 2]),
        ([0, 1, 2], ["data.classes=[a,b]", "data.ignore=[2]"], [0, 1, 255]),
        ([0, 1, 2], ["data.classes=[a,b,c]", "data.ignore=[a]"], [255, 0, 1]),
        ([0, 255, 2999], ["data.classes=3000"], [0, 255, 2999]),
        ([0, 254, 255], ["data.classes=255"], [0, 254, 255]),
    ],
)
def test_values_become_labels_and_survive_a_stored_config(folder, values, settings, labels):
    folder.pair("a", stripes(values))
    dataset = folder.open(*settings)
    read = dataset.read_labels(dataset.split("train")[0])
    assert read[0, ::2].tolist() == labels
    config = folder.config().model_copy(update={"data": dataset.config})
    stored = load_config(folder.put("config.yaml", to_yaml(config))).data
    assert stored == dataset.config == open_dataset(stored).config
    assert ClassMap.from_config(stored).decode(read)[0, ::2].tolist() == values


def test_one_bit_masks(folder):
    folder.pair("a", Image.fromarray(np.eye(4, dtype=bool)))
    survey = check_dataset(folder.open())
    assert (survey.pixels.tolist(), survey.ignored) == ([12, 4], 0)


@pytest.mark.parametrize(
    ("mask", "suffix"),
    [(disc(), "jpg"), *((cv2.GaussianBlur(disc(), (k, k), 0), "png") for k in (3, 9))],
)
def test_jpeg_and_soft_masks_give_two_classes(folder, mask, suffix):
    folder.pair("a", mask, suffix)
    dataset = folder.open()
    assert len(dataset.classes) == 2
    assert (dataset.read_labels(dataset.split("train")[0]) == disc(1)).mean() > 0.99


def test_jpeg_masks_of_three_classes_are_refused(folder):
    folder.pair("a", np.hstack([disc(), disc(120)]), "jpg")
    with pytest.raises(UserError, match="is a JPEG"):
        folder.open()


def test_an_unlisted_colour_is_named(folder):
    folder.put("colors.txt", "255 0 0 red\n0 0 255 blue")
    folder.pair("a", np.array([[(255, 0, 0), (0, 0, 255), (1, 2, 3), (1, 2, 3)]], np.uint8))
    with pytest.raises(UserError, match=r"a\.png holds the colour .*\(1, 2, 3\) \(2 pixels\)"):
        check_dataset(folder.open()).raise_if_bad()


def test_a_stored_mapping_that_does_not_fit_other_data(folder, new_folder):
    folder.pair("a", stripes([0, 1]))
    other = new_folder()
    other.pair("b", stripes([0, 7]))
    moved = open_dataset(folder.open().config.model_copy(update={"root": other.root}))
    with pytest.raises(UserError, match=r"value 7 \(8 pixels\), but the classes are 0 to 1"):
        moved.read_labels(moved.split("val")[0])


NAMES = [Row("sky"), Row("road 2")]
VALUES = [Row("sky", 0), Row("road 2", 7)]
COLORS = [Row("sky", None, "#0000ff"), Row("road 2", None, "#804001")]


@pytest.mark.parametrize(
    ("suffix", "text", "rows"),
    [
        ("txt", "\ufeffsky\r\n\r\nroad 2 \r\n", NAMES),
        ("txt", "0 0 255\tsky\n128 64 1\troad 2", COLORS),
        ("txt", "# label:color_rgb:parts:actions\nsky:0,0,255::\nroad 2:128,64,1::", COLORS),
        ("txt", "sky #0000FF\nroad 2 #804001", COLORS),
        ("txt", "0: sky\n7: road 2", VALUES),
        ("csv", "Pixel Value, Class\n0, sky\n7, road 2", VALUES),
        ("csv", 'My classes;;;\nname;r;g;b\nsky;0;0;255\n;;;\n"road 2";128;64;1', COLORS),
        ("json", '{"0": "sky", "7": "road 2"}', VALUES),
        ("json", '{"sky": [0, 0, 255], "road 2": [128, 64, 1]}', COLORS),
        ("json", '{"road 2": 7.0, "sky": 0.0}', VALUES),
        ("csv", "name,r,g,b\nsky,0,0.0,2.55E+02\nroad 2,128,64,1", COLORS),
        ("yaml", "names: [sky, road 2]", NAMES),
    ],
)
def test_class_files(folder, suffix, text, rows):
    assert read_class_file(folder.put(f"classes.{suffix}", text)) == rows


def test_an_escaped_emoji_in_a_json_class_file(folder):
    rows = read_class_file(folder.put("classes.json", r'["sky", "\ud83c\udf3f"]'))
    assert rows == [Row("sky"), Row("🌿")]


def test_greys_in_a_table_count_for_more_than_its_order(folder):
    folder.put("colors.txt", "255 255 255 paper\n0 0 0 ink")
    folder.pair("a", disc())
    dataset = folder.open()
    assert (dataset.read_labels(dataset.split("train")[0]) == (disc() == 0)).all()


def test_a_pale_speck_does_not_turn_indices_into_black_and_white(folder):
    mask = disc(1)
    mask[0, 0] = 250
    folder.pair("a", mask)
    with pytest.raises(UserError, match=r"data\.classes=0,1 data\.ignore=other"):
        folder.open()


def test_a_broken_row_is_named(folder):
    with pytest.raises(UserError, match="line 3"):
        read_class_file(folder.put("classes.txt", "0 0 0 a\n1 2 3 b\n4 5 c"))
