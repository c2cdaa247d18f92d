import numpy as np
import pytest
from cityscapesscripts.helpers.labels import labels as official
from PIL import Image

from segaug.config import DataConfig
from segaug.data import check_dataset, cityscapes, open_dataset, read_mask
from segaug.data.synthetic import draw_dataset
from segaug.errors import UserError


@pytest.mark.parametrize(
    ("image", "mask", "val"),
    [
        ("images/{split}/{n}.jpg", "masks/{split}/{n}.png", "val"),
        ("{split}/images/{n}.jpg", "{split}/labels/{n}_L.png", "valid"),
        ("ADE/images/{split}/{n}.jpg", "ADE/annotations/{split}/{n}.png", "validation"),
        ("{split}/{n}.png", "{split}annot/{n}.png", "val"),
        ("seg_data/{split}/{n}.png", "seg_data/{split}annot/{n}.png", "val"),
        ("{split}/{n}.png", "{split}_labels/{n}_L.png", "val"),
        ("{split}/{n}_jpg.rf.0a.jpg", "{split}/{n}_jpg.rf.0a_mask.png", "valid"),
        ("{split}/{n}.jpg", "{split}/{n}.png", "Validation"),
        ("{split}/{n}_sat.jpg", "{split}/{n}_mask.png", "valid"),
        ("img_dir/{split}/img_{n}.png", "ann_dir/{split}/mask_{n}.png", "val"),
        ("{split}/{n}/images/0.jpg", "{split}/{n}/masks/0.png", "val"),
        ("{split}/images/{n}.jpg", "{split}/masks/{n}.jpg.png", "val"),
        ("{split}/leftImg8bit/{n}_leftImg8bit.png", "{split}/gt/{n}.png", "val"),
    ],
)
def test_folder_layouts(folder, image, mask, val):
    expected = {
        name: {
            tuple(folder.put(f.format(split=split, n=n)) for f in (image, mask)) for n in (1, 10)
        }
        for name, split in (("train", "train"), ("val", val))
    }
    dataset = folder.open()
    for name, pairs in expected.items():
        assert {(sample.image, sample.mask) for sample in dataset.split(name)} == pairs
        assert len({sample.name for sample in dataset.split(name)}) == 2


def test_pascal_voc(folder):
    for name in ("a", "b c", "detection only"):
        folder.put(f"VOC2012/JPEGImages/{name}.jpg")
    for kind in ("Class", "Object", "ClassVisualization"):
        folder.put(f"VOC2012/Segmentation{kind}/a.png")
        folder.put(f"VOC2012/Segmentation{kind}/b c.png")
    lists = {"Segmentation/train": "a", "Segmentation/val": "b c", "Main/train": "detection only"}
    for name, text in (lists | {"Segmentation/trainval": "a\nb c"}).items():
        folder.put(f"VOC2012/ImageSets/{name}.txt", text)
    dataset = folder.open()
    assert {name: [s.name for s in part] for name, part in dataset.parts.items()} == {
        "train": ["a"],
        "val": ["b c"],
    }
    assert dataset.split("val")[0].mask.parent.name == "SegmentationClass"


def test_the_held_out_share_is_stable_and_the_labelled_share_even(folder):
    def add(numbers):
        for n in numbers:
            folder.pair(f"{n:03}", np.eye(4, dtype=np.uint8))
        return {sample.name for sample in folder.open().split("val")}

    before, after = add(range(60)), add(range(60, 100))
    assert before == {name for name in after if int(name) < 60}
    assert 10 <= len(after) <= 30
    train = [sample.name for sample in folder.open().split("train")]
    few = folder.open("data.labelled_share=0.125")
    places = [train.index(sample.name) for sample in few.split("train")]
    assert set(np.diff(places)) <= {7, 8, 9}
    assert len(places) + len(few.unlabelled) == len(train)


def test_the_label_table_is_the_official_one():
    expected = [(o.name, o.id, o.trainId, o.category, o.hasInstances, o.color) for o in official]
    assert list(cityscapes.LABELS) == expected[:-1]


def test_cityscapes_unpacked_apart_with_fine_and_coarse_labels(folder):
    draw_dataset(folder.root / "a", train=2, val=1, size=(32, 64), test=1)
    (folder.root / "b").mkdir()
    (folder.root / "a/gtFine").rename(folder.root / "b/gtFine")
    dataset = folder.open()
    sample = dataset.split("val")[0]
    train_ids = np.array([label.trainId for label in official])
    assert (dataset.read(sample)[1] == train_ids[read_mask(sample.mask)]).all()
    assert read_mask(cityscapes.instance_path(sample)).max() > 24_000
    assert (dataset.read_labels(dataset.split("test")[0]) == 255).all()
    with pytest.raises(UserError, match=r"gtCoarse\.zip"):
        folder.open("data.labels=coarse")
    folder.put("c/leftImg8bit/train_extra/x/x_0_0_leftImg8bit.png")
    folder.put("d/gtCoarse/train_extra/x/x_0_0_gtCoarse_labelIds.png")
    assert [len(folder.open(f"data.labels={k}").split("train")) for k in ("fine", "both")] == [2, 3]
    assert open_dataset(DataConfig(root=folder.root / "b")).classes.is_cityscapes


def test_missing_folders_and_splits_are_named(folder):
    with pytest.raises(UserError, match=r"data\.root: .*nowhere does not exist"):
        open_dataset(DataConfig(root=folder.root / "nowhere"))
    folder.put("images/val/a.jpg")
    with pytest.raises(UserError, match="no masks"):
        folder.open()
    folder.put("masks/val/a.png")
    with pytest.raises(UserError, match="no train split"):
        folder.open().split("train")


@pytest.mark.parametrize(
    ("name", "masks"), [("pets", "annotations/trimaps"), ("garden", "labelsRGB")]
)
def test_real_masks_give_pillows_counts(real_data, name, masks):
    expected = {}
    for path in (real_data(name) / masks).glob("*.png"):
        for count, value in Image.open(path).getcolors():
            raw = value if isinstance(value, int) else f"#{bytes(value[:3]).hex()}"
            expected[raw] = expected.get(raw, 0) + count
    dataset = open_dataset(DataConfig(root=real_data(name)))
    pixels = check_dataset(dataset).as_json()["pixels"]
    found = {dataset.classes.values[name][0]: count for name, count in pixels.items() if count}
    assert found == expected


def test_unlabelled_images_under_the_root(folder):
    folder.pair("a", np.eye(4, dtype=np.uint8))
    image = folder.put("more_images/u.jpg")
    dataset = folder.open(f"data.unlabelled={folder.root}/more_images")
    assert [sample.image for sample in dataset.unlabelled] == [image]
    assert check_dataset(dataset).problems == []
