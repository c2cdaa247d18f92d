"""labelme, YOLO, nnU-Net and manifests."""

import base64
import io
import json
import re
import shlex

import numpy as np
import pytest
from PIL import Image

from segaug.config import DataConfig
from segaug.data import check_dataset, open_dataset, reopen_dataset, save_record
from segaug.data.formats.manifest import write_manifest
from segaug.errors import UserError
from segaug.run import Run

H, W = 40, 60
ROWS, COLUMNS = np.mgrid[:H, :W]
BOLT, NUT = [[2, 4], [32, 4], [32, 24], [2, 24]], [[10, 10], [20, 10], [20, 30], [10, 30]]
TRUTH = np.zeros((H, W), np.uint8)
TRUTH[4:24, 2:32], TRUTH[10:30, 10:20] = 1, 2


def photo(folder, name):
    noise = np.random.default_rng(list(name.encode())).integers(0, 256, (H, W, 3), np.uint8)
    return folder.put(name, noise)


def labelme(folder, name="a", shapes=(("bolt", BOLT), ("nut", NUT)), **shape):
    photo(folder, f"{name}.png")
    entries = [{"label": label, "points": points} | shape for label, points in shapes]
    about = {"imagePath": "..\\old name.png", "imageHeight": H, "imageWidth": W}
    return folder.put(f"{name}.json", json.dumps({"version": "5.5.0", "shapes": entries} | about))


def yolo(folder, image="images/{split}/{n}.png", yaml="train: images/train\nval: images/val"):
    lines = [
        f"{k} " + " ".join(f"{x / W} {y / H}" for x, y in it) for k, it in [(1, NUT), (0, BOLT)]
    ]
    for n, split in enumerate(["train", "train", "val"]):
        name = image.format(split=split, n=n)
        photo(folder, name)
        folder.put(name.replace("images", "labels").replace(".png", ".txt"), "\r\n".join(lines))
    return folder.put("data.yaml", f"{yaml}\nnames:\n  0: bolt\n  1: nut\n")


def nnunet(folder, channels=2):
    for n in range(3):
        folder.put(f"labelsTr/c_{n:04}.png", TRUTH)
        for k in range(channels):
            folder.put(f"imagesTr/c_{n:04}_{k:04}.png", np.uint8((COLUMNS, ROWS)[k] + n))
    names = {str(k): "any" for k in range(channels)}
    labels = {"background": 0, "bolt": 1, "nut": 2, "ignore": 3}
    return folder.put("dataset.json", json.dumps({"channel_names": names, "labels": labels}))


def coco(folder):
    images = [{"id": n, "file_name": photo(folder, f"{n}.png").name} for n in range(3)]
    objects = [
        {"image_id": n, "category_id": id_, "segmentation": [np.ravel(points).tolist()]}
        for n in range(3)
        for id_, points in ((4, BOLT), (9, NUT))
    ]
    categories = [{"id": 4, "name": "bolt"}, {"id": 9, "name": "nut"}]
    folder.put(
        "a.json", json.dumps({"images": images, "annotations": objects, "categories": categories})
    )


def class_masks(folder):
    for n in range(3):
        photo(folder, f"images/{n}.png")
        for k, name in enumerate(["bolt", "nut"], start=1):
            folder.put(f"masks/{name}/{n}.png", k == TRUTH)


def masks(folder, stack=False):
    for n in ("=1+1", "a, é", "b"):
        folder.tiff(f"{n}.tif", np.uint8([ROWS + len(n)] * (1 + stack)))
        folder.tiff(f"{n}_mask.tif", np.array([TRUTH] * (1 + stack)))
    folder.put("classes.txt", "background\nbolt\nnut")


WRITERS = {
    "labelme": lambda folder: [labelme(folder, name) for name in "abc"],
    "yolo": yolo,
    "roboflow's yolo": lambda folder: yolo(
        folder,
        "{split}/images/{n}.png",
        "train: ../train/images\nval: ../val/images\ntest: ../test/images",
    ),
    "nnunet": nnunet,
    "coco": coco,
    "class masks": class_masks,
    "masks": masks,
    "stacks": lambda folder: masks(folder, stack=True),
}


def first_labels(dataset):
    return dataset.read_labels(dataset.split("all")[0])


@pytest.mark.parametrize("form", WRITERS)
def test_detected_written_as_a_manifest_and_recorded(folder, tmp_path, form):
    WRITERS[form](folder)
    found, run = folder.open(), Run(tmp_path / "run")
    write_manifest(tmp_path / "list.csv", found.parts)
    listed = open_dataset(DataConfig(manifest=tmp_path / "list.csv"))
    save_record(listed, run)
    for dataset in (found, listed, reopen_dataset(run, listed.config)):
        assert dataset.classes.names == ["background", "bolt", "nut"]
        assert not check_dataset(dataset).problems
        for split, samples in found.parts.items():
            assert [it.name for it in dataset.split(split)] == [it.name for it in samples]
            assert all((dataset.read(it)[1] == TRUTH).all() for it in dataset.split(split))


def patch():
    file = io.BytesIO()
    Image.fromarray(np.uint8([[1, 0, 1], [0, 1, 1]])).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


@pytest.mark.parametrize(
    ("kind", "points", "expected", "slack"),
    [
        ("rectangle", [[30, 20], [10, 5]], (abs(COLUMNS - 19.5) < 10) & (abs(ROWS - 12) < 8), 0),
        ("rectangle", [[-5, 35], [99, 50]], ROWS >= 35, 0),
        ("oriented_rectangle", NUT, TRUTH == 2, 0),
        ("circle", [[30, 20], [36, 28]], np.hypot(COLUMNS - 30, ROWS - 20) <= 10.5, 12),
        ("point", [[57, 3]], np.hypot(COLUMNS - 57, ROWS - 3) <= 5.5, 4),
        ("line", [[10, 20], [49, 20]], (abs(COLUMNS - 29.5) < 20) & (abs(ROWS - 20.5) < 5), 0),
        (
            "linestrip",
            [[10, 20], [30, 20], [49, 20]],
            (abs(COLUMNS - 29.5) < 20) & (abs(ROWS - 20.5) < 5),
            0,
        ),
        ("mask", [[20, 7], [22, 8]], np.pad([[1, 0, 1], [0, 1, 1]], ((7, 31), (20, 37))), 0),
    ],
)
def test_labelme_shapes(folder, kind, points, expected, slack):
    labelme(folder, shapes=[("a", points)], shape_type=kind, mask=patch())
    assert (first_labels(folder.open()) != expected).sum() <= slack


def test_labelme_order_reserved_names_and_class_list(folder, new_folder):
    everywhere = [[0, 0], [W, 0], [W, H], [0, H]]
    labelme(folder, shapes=[("zinc", everywhere), ("_background_", BOLT), ("__ignore__", NUT)])
    folder.put("labels.txt", "__ignore__\n_background_\nzinc\nbrass")
    dataset = folder.open()
    assert dataset.classes.values == {"background": [0], "zinc": [1], "brass": [2]}
    np.testing.assert_array_equal(first_labels(dataset), np.uint8([1, 0, 255])[TRUTH])

    other = new_folder()  # Where brass alone would be class 1.
    labelme(other, shapes=[("brass", NUT)])
    moved = open_dataset(dataset.config.model_copy(update={"root": other.root}))
    np.testing.assert_array_equal(first_labels(moved), 2 * (TRUTH == 2))
    labelme(folder, "b", shapes=[("Zink", NUT)])
    with pytest.raises(UserError, match=r"use Zink, which .*labels\.txt does not name"):
        folder.open()


def test_an_ignored_category_is_known_by_its_name(folder, new_folder):
    labelme(folder)
    other = new_folder()
    stored = folder.open("data.ignore=bolt").config.model_copy(update={"root": other.root})
    labelme(other, shapes=[("axle", BOLT)])
    with pytest.raises(UserError, match="axle"):
        open_dataset(stored)
    labelme(other, shapes=[("nut", BOLT), ("bolt", NUT)])
    np.testing.assert_array_equal(first_labels(open_dataset(stored)), np.uint8([0, 1, 255])[TRUTH])


def test_a_yolo_image_without_a_file_is_background(folder):
    yolo(folder, yaml="path: /home/someone/set\ntrain: train.txt\nval: [images/val]")
    folder.put("train.txt", "./images/train/0.png\ndata/images/train/1.png")
    (folder.root / "labels/train/0.txt").unlink()
    assert check_dataset(folder.open()).train_pixels[1:].tolist() == [460, 200]


def test_two_formats_fit(folder):
    yolo(folder)
    labelme(folder, "images/train/0", shapes=[("washer", NUT)])
    with pytest.raises(UserError, match="2 ways") as refusal:
        folder.open()
    choices = [shlex.split(line) for line in str(refusal.value).splitlines()[1:]]
    assert [folder.open("data.root=none", *it).classes.names[1] for it in choices] == [
        "bolt",
        "washer",
    ]


def test_nnunet_channels_are_bands(folder):
    nnunet(folder)
    dataset = folder.open("data.bands=[[0,255],[0,255]]")
    np.testing.assert_array_equal(
        dataset.read_image(dataset.split("all")[0]), np.dstack([COLUMNS, ROWS])
    )
    assert 3 in dataset.classes.ignore


@pytest.mark.parametrize(
    ("form", "file", "content", "message"),
    [
        ("labelme", "b.json", '{"version": "5", "sha', "is not a labelme file"),
        ("labelme", "b.json", '{"shapes": [{"label": "a"}]}', "'points' is missing"),
        ("labelme", "b.json", '{"shapes": [{"label": "a", "points": [[1, 2]]}]}', "needs 3 points"),
        (
            "labelme",
            "b.json",
            '{"shapes": [{"label": "a", "shape_type": "cube"}]}',
            "no shape type",
        ),
        (
            "labelme",
            "b.json",
            '{"shapes": [{"label": "a", "points": [[1e9, 0], [0, 0], [0, 5]]}]}',
            "far outside",
        ),
        (
            "labelme",
            "b.json",
            '{"shapes": [], "imageHeight": 99999, "imageWidth": 99999}',
            "the limit",
        ),
        ("labelme", "z.json", '{"shapes": [], "imagePath": "z.png"}', "no image has that name"),
        ("yolo", "labels/train/1.txt", "0 0.5 0.5 0.1 0.1", "line 1, is a box"),
        ("yolo", "labels/train/1.txt", "\n0 1 1 30 1 30 20", "line 2, has corners beyond"),
        ("yolo", "labels/train/1.txt", "0 0,1 0,1 0,5 0,1 0,5 0,5", "is not a class's number"),
        ("yolo", "labels/train/1.txt", "7 0 0 1 0 1 1", "class has no name"),
        ("yolo", "data.yaml", "train: images/train\nnames: [a", "line 2"),
        ("yolo", "data.yaml", "train: images/other\nnames: [a]", "does not exist"),
        ("yolo", "data.yaml", "train: images/train\nnames: [a]\nnc: 2", "1 names but"),
        ("nnunet", "dataset.json", '{"labels": ', "is not nnU-Net's"),
        ("nnunet", "dataset.json", '{"labels": {"a": 0, "b": [1, 2]}}', "a region"),
        ("nnunet", "imagesTr/c_0001_0002.png", TRUTH, "one file for each channel"),
        ("class masks", "masks/nut/1.png", "no picture", "cannot be read"),
    ],
)
def test_a_broken_file_is_named(folder, form, file, content, message):
    WRITERS[form](folder)
    name = folder.put(file, content).name.replace("_0002", "_0000")
    with pytest.raises(UserError, match=f"{re.escape(name)}.*{message}"):
        check_dataset(folder.open()).raise_if_bad()


CLEAN = "image,mask,split\nimages/00.png,masks/01.png,train\nimages/01.png,masks/00.png,val\n"


def from_manifest(folder, text):
    return open_dataset(DataConfig(manifest=folder.put("list.csv", text)))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n;;\r\n").replace("/", "\\"),
        "My data,,\n" + CLEAN.replace("image,mask,split", "Image Path, MASK ,Split,Notes"),
        CLEAN.replace(",", "\t").replace("train", "Training").replace("val", "VALID"),
        CLEAN + CLEAN,
    ],
)
def test_a_manifest_as_spreadsheets_save_it(folder, text):
    parts = from_manifest(folder.scenes(2), text).parts
    pairs = {split: [(it.image.name, it.mask.name) for it in part] for split, part in parts.items()}
    assert pairs == {"train": [("00.png", "01.png")], "val": [("01.png", "00.png")]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("mask,", "label,"), "no header with the columns image and mask"),
        (CLEAN.replace("split", "splits"), "Call it split"),
        (CLEAN.replace("train", "trian"), "line 2: 'trian' is no split"),
        (CLEAN.replace("val", ""), "line 3, has no split"),
        (CLEAN.replace("images/01", "C:\\data\\01"), "line 3: there is no file 'C:"),
        (CLEAN.replace("images/01", "images/00"), "stands on line 2 too"),
        (CLEAN.replace("val", "val,x"), "line 3: it has more cells"),
        (CLEAN.replace("\n", ",group\n"), "both trains and validates"),
    ],
)
def test_a_faulty_manifest_names_the_cause(folder, text, message):
    with pytest.raises(UserError, match=rf"list\.csv.*{message}"):
        from_manifest(folder.scenes(2), text)


def test_a_manifests_groups_stay_on_one_side(folder):
    rows = [f"images/{n:02}.png,masks/{n:02}.png,{'pP'[n % 2]}{n % 7}" for n in range(35)]
    dataset = from_manifest(folder.scenes(35), "\n".join(["image,mask,group", *rows]))
    train, val = ({int(it.name) % 7 for it in part} for part in dataset.parts.values())
    assert val and not train & val


def test_a_written_manifest_holds_no_formula(folder):
    masks(folder, stack=True)
    write_manifest(folder.root / "list.csv", folder.open().parts)
    text = (folder.root / "list.csv").read_text("utf-8-sig")
    assert "./=1+1.tif" in text
    assert not re.search(r'(^|,)"?=', text, re.MULTILINE)
