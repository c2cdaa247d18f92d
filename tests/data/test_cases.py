"""Data as people really have it: the right labels, or a refusal whose advice leads to them."""

import re
import shlex

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from segaug.data import check_dataset
from segaug.data.io import image_size
from segaug.errors import UserError

COLORS = np.uint8([[0, 0, 0], [0, 0, 200], [200, 0, 0]])


def boxes(n, present=(1, 2)):
    """Each class as a box of its own size, lower in each image."""
    labels = np.zeros((48, 64), np.uint8)
    for k in present:
        labels[2 + 3 * n : 12 + 3 * n, 20 * k - 18 : 21 * k - 8] = k
    return labels


def photo(seed, size=(48, 64)):
    return np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)


def write(folder, masks, **options):
    for n, mask in enumerate(masks):
        folder.put(f"images/{n}.png", photo(n))
        picture = mask if isinstance(mask, Image.Image) else Image.fromarray(mask)
        folder.put(f"masks/{n}.png", picture, **options)


def assert_reads(dataset, truth):
    """Every sample's labels, and the check's counts, are these."""
    survey, truth = check_dataset(dataset), np.array(truth)
    assert survey.problems == []
    np.testing.assert_array_equal([dataset.read(it)[1] for it in dataset.split("all")], truth)
    assert survey.pixels.tolist() == [(truth == k).sum() for k in range(len(dataset.classes))]
    assert survey.ignored == (truth == 255).sum()


def advice(folder, *settings):
    """The settings that a refusal offers for each reading, as a shell would pass them."""
    with pytest.raises(UserError) as refusal:
        folder.open(*settings)
    return [shlex.split(it) for it in re.findall(r"If .*, set (.*)", str(refusal.value))]


@pytest.mark.parametrize("shown", [[(1, 2), (1,), (2,), ()], [(1,), (2,)]])
def test_palettes_that_differ_per_file_are_read_by_colour(folder, shown):
    truth = [boxes(n, present) for n, present in enumerate(shown)]
    write(folder, [Image.fromarray(COLORS[labels]).quantize(256) for labels in truth])
    assert_reads(folder.open(), truth)
    with pytest.raises(UserError, match="a table with your names: ") as refusal:
        folder.open("data.classes=a,b,c")
    assert_reads(folder.open(*shlex.split(str(refusal.value).partition("names: ")[2])), truth)


def test_full_palettes_of_other_colours_have_two_readings(folder):
    masks = [Image.fromarray(boxes(n, (1,))) for n in range(2)]
    for mask, colors in zip(masks, ([0, 1, 2], [0, 2, 1]), strict=True):
        mask.putpalette(COLORS[colors].tobytes())
    write(folder, masks)
    by_color, by_index = advice(folder)
    assert_reads(folder.open(*by_color), [boxes(0, (1,)), 2 * boxes(1, (1,))])
    assert_reads(folder.open(*by_index), [boxes(n, (1,)) for n in range(2)])


@pytest.mark.parametrize("color", [(255, 255, 255), (0, 0, 0), (255, 0, 0), (255,)])
def test_a_wholly_transparent_mask_is_empty(folder, color):
    truth = [boxes(0, (1,)), boxes(1, ())]
    write(
        folder,
        [np.dstack([np.full((48, 64, len(color)), color, np.uint8), it * 255]) for it in truth],
    )
    assert_reads(folder.open(), truth)


@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [("f4", -9999), ("f4", np.nan), ("f8", -3.4028235e38), ("i2", -1), ("u1", 99)],
)
def test_declared_nodata_in_masks_is_ignored(folder, dtype, nodata):
    truth = boxes(0)
    raster = truth.astype(dtype)
    truth[-8:], raster[-8:] = 255, nodata
    folder.put("images/a.png", photo(0))
    folder.tiff("masks/a.tif", raster, extratags=[(42113, "s", 0, str(nodata))])
    assert_reads(folder.open(), [truth])
    assert_reads(folder.open("data.classes=a,b,c", "data.ignore=-9999"), [truth])


def test_a_declared_nodata_of_0_stays_the_background(folder):
    folder.put("images/a.png", photo(0))
    folder.tiff("masks/a.tif", boxes(0), extratags=[(42113, "s", 0, "0")])
    assert_reads(folder.open(), [boxes(0)])


def test_an_undeclared_negative_value_is_asked_about(folder):
    folder.put("images/a.png", photo(0))
    folder.tiff("masks/a.tif", boxes(0).astype(np.int16) - 1)
    with pytest.raises(UserError, match=r"set data\.ignore=-1"):
        folder.open()
    assert_reads(folder.open("data.ignore=-1"), [boxes(0) - np.uint8(1)])
    assert_reads(folder.open("data.classes={a: -1, b: 0, c: 1}"), [boxes(0)])


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{n}.png", "masks/{name}/{n}.png"),
        ("images/{n}.png", "masks_{name}/{n}_mask.png"),
        ("images/{n}.png", "masks/{n}_{name}.png"),
        ("images/{n}.png", "masks/{n}/{name}.png"),
        ("train/images/{n}.png", "train/labels/{name}/{n}.png"),
        ("{n}.png", "{n}_mask_{name}.png"),
        ("images/img_{n}.png", "masks/{name}/mask_{n}.png"),
        ("images/train/{n}.png", "masks/{name}/{n}.png"),
    ],
)
@pytest.mark.parametrize("shown", [[(1,), (2,)] * 2, [(1, 2), (1,), (1, 2)]])
def test_one_mask_for_each_class(folder, image, mask, shown):
    for n, present in enumerate(shown):
        folder.put(image.format(n=n), photo(n))
        for k in present:
            folder.put(mask.format(n=n, name=["crack", "rust"][k - 1]), boxes(n, (k,)) > 0)
    dataset = folder.open()
    assert dataset.classes.names == ["background", "crack", "rust"]
    assert_reads(dataset, [boxes(n, present) for n, present in enumerate(shown)])


def test_folders_of_masks_that_are_no_classes(folder, new_folder):
    raters = new_folder()
    for n in range(4):
        for place in (folder, raters):
            place.put(f"images/{n}.png", photo(n))
        folder.put(f"masks/batch{n % 2}/{n}.png", boxes(n, (1,)) > 0)
        for name in ("alice", "bob"):
            raters.put(f"masks/{name}/{n}.png", boxes(n, (1,)) > 0)
    truth = [boxes(n, (1,)) for n in range(4)]
    assert_reads(folder.open(), truth)
    with pytest.raises(UserError, match=r"several masks.* data\.masks, beside data\.images"):
        raters.open()
    chosen = f"data.images={raters.root}/images", f"data.masks={raters.root}/masks/bob"
    assert_reads(raters.open("data.root=none", *chosen), truth)


@pytest.mark.parametrize(("place", "number"), [("", "_1"), ("masks/", "_1"), ("masks/", "2")])
def test_a_second_mask_adds_its_object(folder, place, number):
    for n in range(3):
        folder.put(f"{place and 'images/'}scan ({n}).png", photo(n))
        folder.put(f"{place}scan ({n})_mask.png", np.dstack([255 * boxes(n, (1,))] * 3))
    folder.put(f"{place}scan (1)_mask{number}.png", boxes(1, (2,)) > 0)
    assert_reads(folder.open(), [boxes(0, (1,)), np.uint8(boxes(1) > 0), boxes(2, (1,))])


@pytest.mark.parametrize("running", [False, True])
def test_instance_ids_are_not_taken_for_classes(folder, running):
    masks = np.zeros((6, 48, 64), np.uint8)
    for n, mask in enumerate(masks):
        for k in range(3 + n):
            mask[4:12, 7 * k : 7 * k + 5] = (masks.max() if running else k) + 1
    write(folder, masks)
    as_objects, as_classes = advice(folder)
    assert_reads(folder.open(*as_objects), np.uint8(masks > 0))
    assert_reads(folder.open(*as_classes), masks)


def test_instance_ids_past_255(folder):
    ids = np.arange(48 * 64, dtype=np.uint16).reshape(48, 64)
    masks = [ids * (ids < count) for count in (200, 300, 400)]
    write(folder, masks)
    assert_reads(folder.open(*advice(folder)[0]), np.uint8(np.array(masks) > 0))


def test_names_from_1_beside_a_large_ignored_area(folder):
    mask = boxes(0, (1,)) + 1
    mask[24:] = 255
    write(folder, [mask])
    assert_reads(folder.open("data.classes=a,b"), [np.where(mask == 255, 255, mask - 1)])


def test_masks_of_0_and_1_beside_masks_of_0_and_255(folder):
    write(folder, [boxes(0, (1,)), 255 * boxes(1, (1,))])
    as_one, as_void = advice(folder)
    assert_reads(folder.open(*as_one), [boxes(0, (1,)), boxes(1, (1,))])
    assert_reads(folder.open(*as_void), [boxes(0, (1,)), 255 * boxes(1, (1,))])


@pytest.mark.parametrize(
    ("values", "specks"),
    [
        ([0, 128, 255], [3, 61, 190]),
        ([0, 128, 255], [77]),
        ([0, 128, 255], [1, 2]),
        ([0, 1, 2], [89]),
        ([1, 2, 3], [89]),
        (COLORS, [[9, 9, 90]]),
    ],
)
def test_specks_are_ignored_on_advice(folder, values, specks):
    truth = [boxes(n) for n in range(3)]
    masks = [np.uint8(values)[labels] for labels in truth]
    masks[1][0, : len(specks)], truth[1][0, : len(specks)] = specks, 255
    write(folder, masks)
    assert_reads(folder.open(*advice(folder)[0]), truth)
    assert_reads(folder.open("data.ignore=other"), truth)
    if np.ndim(values) == 1:
        (problem,) = check_dataset(folder.open("data.classes=a,b,c")).problems
        assert "data.ignore=other" in problem
        assert_reads(folder.open("data.classes=a,b,c", "data.ignore=other"), truth)


def test_specks_on_black_and_white_are_cut_unless_they_are_to_be_ignored(folder):
    mask, truth = 255 * boxes(0, (1,)), boxes(0, (1,))
    mask[0, 0] = 89
    write(folder, [mask])
    assert_reads(folder.open(), [truth])
    truth[0, 0] = 255
    assert_reads(folder.open("data.ignore=other"), [truth])


def test_smoothly_resized_colour_masks(folder):
    write(folder, [cv2.blur(COLORS[boxes(n)], (3, 3)) for n in range(2)])
    dataset = folder.open(*advice(folder)[0])
    labels = dataset.read_labels(dataset.split("all")[0])
    assert len(dataset.classes) == 3
    assert 0 < (labels == 255).mean() < 0.1
    assert ((labels == boxes(0)) | (labels == 255)).all()


def test_thin_lines_are_classes(folder):
    labels = boxes(0, (1,))
    labels[30], labels[40] = 2, 3
    write(folder, [labels])
    assert_reads(folder.open(), [labels])


@pytest.mark.parametrize(
    ("places", "splits"),
    [
        (["train/dev1", "train/test_track", "train/val", "val/train_yard"], {"train": 3, "val": 1}),
        (
            ["training_data/train", "training_data/val", "training_data/test"],
            {"train": 1, "val": 1, "test": 1},
        ),
        (["dev1", "test_track", "yard", "shed"], {"train": 3, "val": 1}),
    ],
)
def test_the_outer_folder_names_the_split(folder, places, splits):
    for n, place in enumerate(places):
        folder.scene(f"{place}/{n}", seed=n)
    dataset = folder.open()
    assert dataset.held_out == ("yard" in places)
    assert "test" in splits or "test" not in dataset.parts
    assert dataset.held_out or check_dataset(dataset).as_json()["splits"] == splits


@pytest.mark.parametrize("first", ["title", "name", "label"])
def test_a_first_class_that_looks_like_a_heading(folder, first):
    write(folder, [boxes(0)])
    folder.put("classes.txt", f"{first}\ntext\nfigure\ntable\n")
    assert folder.open().classes.names == [first, "text", "figure", "table"]


def test_a_total_row_is_no_class(folder):
    write(folder, [boxes(0)])
    folder.put("classes.csv", "name\nsky\nroad\ncar\nTotal\n")
    with pytest.raises(UserError, match="ends with Total, which no mask shows"):
        folder.open()
    folder.put("classes.csv", "name\npaper\nprice\nTotal\n")
    assert folder.open().classes.names[2] == "Total"


def test_nested_aliases_in_a_class_file_are_refused(folder):
    write(folder, [boxes(0)])
    levels = [f"a{k + 1}: &a{k + 1} [{', '.join([f'*a{k}'] * 9)}]" for k in range(6)]
    folder.put("classes.yaml", "\n".join(["a0: &a0 [x, x]", *levels, "names: [{name: *a6}]"]))
    with pytest.raises(UserError, match=r"classes\.yaml.*an alias is too large"):
        folder.open()


@pytest.mark.parametrize(("image", "mask"), [("bmp", "png"), ("png", "bmp"), ("tif", "png")])
def test_twins_that_differ_in_their_suffix(folder, image, mask):
    for n in range(2):
        folder.put(f"{n}.{image}", photo(n))
        folder.put(f"{n}.{mask}", np.uint8([0, 128, 255])[boxes(n)])
    assert_reads(folder.open(), [boxes(0), boxes(1)])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_orientation_in_tiff_and_in_xmp(folder, orientation, mode):
    exif, info = Image.Exif(), PngImagePlugin.PngInfo()
    exif[274] = orientation
    info.add_itxt("XML:com.adobe.xmp", f'<x tiff:Orientation="{orientation}"/>')
    stored = Image.fromarray(boxes(0) * 100)
    path = folder.put("images/a.tif", stored.convert(mode), exif=exif)
    folder.put("masks/a.png", stored, pnginfo=info)
    dataset = folder.open()
    image, labels = dataset.read(dataset.split("all")[0])
    np.testing.assert_array_equal(image[..., 0], labels * 100)
    assert labels.shape == image_size(path) == ((64, 48) if orientation > 4 else (48, 64))


def test_stacks(folder):
    truth = [[boxes(n + z, (1, 2) if z else (1,)) for z in range(5)] for n in range(4)]
    for n, stack in enumerate(truth):
        folder.tiff(f"images/s{n}.tif", np.array(stack) * 50 + n, photometric="minisblack")
        first, *rest = map(Image.fromarray, stack)
        folder.put(f"masks/s{n}.tif", first, save_all=True, append_images=rest)
    dataset = folder.open()
    assert_reads(dataset, np.concatenate(truth))
    train, val = ({it.image for it in dataset.split(name)} for name in ("train", "val"))
    assert val and not train & val
    image, labels = dataset.read(dataset.split("all")[3])
    np.testing.assert_array_equal(image[..., 0], labels * 50)
    tifffile.imwrite(folder.root / "images/s0.tif", np.zeros((6, 48, 64), np.uint8))
    assert "s0.tif has 6 pages, but" in check_dataset(folder.open()).problems[0]


def frames(folder, name, clips=5, length=8):
    for clip in range(clips):
        scene = cv2.resize(photo(clip, (3, 4)), (64, 48)) // 2
        for frame in range(length):
            stem = name.format(clip=clip, frame=frame)
            folder.put(f"images/{stem}.png", scene + photo([clip, frame]) // 16)
            folder.put(f"masks/{stem}.png", boxes(clip))
    return folder.open()


@pytest.mark.parametrize("name", ["c{clip}/{frame:03}", "c{clip}_f{frame}", "a/{clip}-{frame}_x"])
@pytest.mark.parametrize("clips", [2, 6])
def test_whole_clips_are_held_out(folder, name, clips):
    dataset = frames(folder, name, clips)
    train, val = (
        {dataset.read_labels(it).tobytes() for it in dataset.split(name)}
        for name in ("train", "val")
    )
    assert train and val and not train & val
    assert any("stays on one side" in note for note in dataset.notes)


def test_one_video_is_held_out_in_stretches(folder):
    wide = cv2.resize(photo(0, (3, 12)), (200, 48))
    for n in range(60):
        folder.put(f"images/{n}.png", np.ascontiguousarray(wide[:, n : n + 64]))
        folder.put(f"masks/{n}.png", boxes(0))
    val = sorted(int(sample.name) for sample in folder.open().split("val"))
    assert len(val) % 12 == 0
    assert (np.diff(val) > 1).sum() < len(val) // 12


def test_folders_of_kinds_are_no_groups(folder):
    for n in range(40):
        folder.scene(f"{['benign', 'malignant'][n % 2]}/{n}", seed=n)
    dataset = folder.open()
    assert all(len({it.image.parent for it in part}) == 2 for part in dataset.parts.values())


@pytest.mark.parametrize("rare", [(a, b) for a in range(0, 10, 3) for b in range(a + 1, 10, 2)])
def test_each_class_that_can_be_is_on_both_sides(folder, rare):
    write(folder, [boxes(n, (1,) * (n in rare) + (2,) * (n == 9 - rare[0])) for n in range(10)])
    splits = check_dataset(folder.open()).splits
    assert (splits["train"].pixels > 0).tolist() == [True, True, True]
    assert (splits["val"].pixels > 0).tolist() == [True, True, False]


def test_opaque_black_among_shapes_in_alpha(folder):
    black = np.zeros((48, 64, 3), np.uint8)
    write(folder, [np.dstack([black, 255 * it]) for it in (boxes(0, (1,)), 1 + boxes(1, ()))])
    (problem,) = check_dataset(folder.open()).problems
    assert "1.png is opaque black" in problem
    folder.put("masks/1.png", np.full((48, 64, 4), 255, np.uint8))
    assert_reads(folder.open(), [boxes(0, (1,)), 1 + boxes(1, ())])


def test_shapes_in_alpha_after_an_optimiser_made_palettes_of_them(folder):
    truth = [boxes(0, (1,)), boxes(1, (1,))]
    for n, labels in enumerate(truth):
        picture = Image.fromarray(labels ^ n)
        picture.putpalette([255] * 6)
        folder.put(f"images/{n}.png", photo(n))
        folder.put(f"masks/{n}.png", picture, transparency=n)
    assert_reads(folder.open(), truth)


def test_folders_of_splits_or_scenes_are_no_classes(folder, new_folder):
    scenes = new_folder()
    for n, (split, scene) in enumerate([("Training", "Yard"), ("Validation", "Shed")] * 2):
        folder.put(f"ISBI_{split}_Data/{n}.png", photo(n))
        folder.put(f"ISBI_{split}_GroundTruth/{n}.png", boxes(n, (1,)) > 0)
        scenes.put(f"images/{scene}/{n}.png", photo(n))
        scenes.put(f"masks/{scene.lower()}_gt/{n}.png", boxes(n, (1,)) > 0)
    assert folder.open().classes.names == scenes.open().classes.names == ["0", "255"]


def test_names_that_leave_one_class_to_learn(folder):
    write(folder, [255 * boxes(0, (1,))])
    (problem,) = check_dataset(folder.open("data.classes=a,b,c")).problems
    assert problem.startswith("Every training pixel is ignored or a.")
