import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from segaug.config import DataConfig
from segaug.data import check_dataset, open_dataset
from segaug.errors import UserError


def square(side):
    return [0, 0, side, 0, side, side, 0, side]


def write(folder, categories, objects, file="_annotations.coco.json", image="a.png", size=(8, 8)):
    folder.put(image, np.zeros(size, np.uint8))
    name = image.rpartition("/")[2]
    content = {
        "images": [{"id": 5, "file_name": f"C:\\x\\{name}", "height": size[0], "width": size[1]}],
        "categories": [{"id": id_, "name": name} for id_, name in categories.items()],
        "annotations": [
            {"image_id": 5, "category_id": id_, "segmentation": shape, "iscrowd": 1}
            for id_, shape in objects
        ],
    }
    folder.put(file, json.dumps(content))


def labels_of(dataset):
    return dataset.read_labels(dataset.split("val")[0])


def test_short_polygon_parts_are_dropped_and_counted(folder):
    write(folder, {1: "a"}, [(1, [[4, 4, 3, 3], [7, 7], square(2)])])
    dataset = folder.open()
    assert np.argwhere(labels_of(dataset)).tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert any("2 polygon parts" in note for note in dataset.notes)


@pytest.mark.parametrize("counts", [[4, 2, 6], "426"])
def test_runs(folder, counts):
    write(folder, {1: "a"}, [(1, {"size": [3, 4], "counts": counts})], size=(3, 4))
    assert np.argwhere(labels_of(folder.open())).tolist() == [[1, 1], [2, 1]]


def test_compressed_runs_of_any_length(folder):
    mask = (np.random.default_rng(0).random((40, 50)) < 0.05).astype(np.uint8, order="F")
    runs = {"size": [40, 50], "counts": coco_mask.encode(mask)["counts"].decode()}
    write(folder, {1: "a"}, [(1, runs)], size=(40, 50))
    assert (labels_of(folder.open()) == mask).all()


def test_runs_that_stop_short_are_named(folder):
    write(folder, {1: "a"}, [(1, {"size": [8, 8], "counts": [4, 2]})])
    assert "runs cover 6 pixels" in check_dataset(folder.open()).problems[0]


def test_one_map_for_all_splits_and_small_objects_on_top(folder):
    objects = [(90, [square(2)]), (1, [square(4)])]
    for split, categories in (("train", {90: "c", 1: "a", 13: "b"}), ("val", {90: "c", 1: "a"})):
        file = f"annotations/instances_{split}2017.json"
        write(folder, categories, objects, file, f"{split}2017/a.png")
    dataset = folder.open()
    assert dataset.classes.names == ["background", "a", "b", "c"]
    assert dataset.split("val")[0].image.parent.name == "val2017"
    assert dataset.classes.decode(labels_of(dataset))[0].tolist() == [90, 90, 1, 1, 0, 0, 0, 0]


def test_categories_that_share_a_name_stay_apart(folder):
    write(folder, {1: "a", 2: "a"}, [(1, [square(4)]), (2, [square(2)])])
    pixels = check_dataset(folder.open()).as_json()["pixels"]
    assert pixels == {"background": 48, "a (1)": 12, "a (2)": 4}


def test_a_stored_mapping_matches_by_name(folder, new_folder):
    write(folder, {1: "cat", 2: "dog"}, [(1, [square(2)])])
    other = new_folder()
    stored = folder.open().config.model_copy(update={"root": other.root})
    write(other, {0: "dog", 2: "cat"}, [(2, [square(2)]), (0, [square(4)])])
    assert labels_of(open_dataset(stored))[0, :5].tolist() == [1, 1, 2, 2, 0]
    write(other, {1: "bird"}, [(1, [square(2)])])
    with pytest.raises(UserError, match="bird"):
        open_dataset(stored)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_real_export_agrees_with_pycocotools(real_data):
    coco = COCO(real_data("facades") / "_annotations.coco.json")
    dataset = open_dataset(DataConfig(root=real_data("facades")))
    sample = dataset.split("val")[0]
    image = next(id_ for id_, entry in coco.imgs.items() if entry["file_name"] == sample.image.name)
    expected = np.zeros((1024, 1024), np.uint8)
    for entry in sorted(
        coco.imgToAnns[image], key=lambda e: -int(coco_mask.area(coco.annToRLE(e)))
    ):
        expected[coco.annToMask(entry) > 0] = entry["category_id"]
    assert (dataset.classes.decode(dataset.read_labels(sample)) == expected).all()
