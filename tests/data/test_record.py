"""A run knows its data by content, and validation stays apart from all that it trains on."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from segaug.config import to_yaml
from segaug.data import check_dataset, open_dataset, reopen_dataset, save_record
from segaug.data.fingerprints import image_fingerprints, label_fingerprints
from segaug.errors import UserError
from segaug.evaluation import data_for_run
from segaug.run import HEADER, Run

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1"


def recorded(folder, out, *settings):
    config = folder.config(*settings)
    dataset, run = open_dataset(config.data), Run(out)
    save_record(dataset, run)
    stored = config.model_copy(update={"data": dataset.config})
    run.config_file.write_text(f"{HEADER} 1\n{to_yaml(stored)}")
    return dataset, run


def reopened(run, *settings):
    return reopen_dataset(run, run.config(settings).data)


def names(dataset):
    return {split: [sample.name for sample in part] for split, part in dataset.parts.items()}


def scored(run, *settings):
    dataset, split = data_for_run(run, settings)
    return sorted(sample.image.stem for sample in dataset.split(split))


def test_a_moved_and_renamed_copy_is_the_same_data(folder, tmp_path):
    dataset, run = recorded(folder.scenes(12), tmp_path / "run", "data.labelled_share=0.5")
    moved = Path(shutil.move(folder.root, tmp_path / "moved"))
    with pytest.raises(UserError, match=r"give its new place as data\.root"):
        reopened(run)
    assert str(folder.root.name) not in run.data_file.read_text()
    assert names(reopened(run, f"data.root={moved}")) == names(dataset)
    for path in list(moved.rglob("*.png")):
        path.rename(path.with_stem(f"x{path.stem}"))
    again = reopened(run, f"data.images={moved}/images", f"data.masks={moved}/masks")
    assert names(again) == names(dataset)
    assert not check_dataset(again).problems


def test_what_changed_is_named(folder, tmp_path):
    _, run = recorded(folder.scenes(12), tmp_path / "run")
    folder.scene("new", seed=99)
    folder.put("masks/03.png", np.zeros((16, 16), np.uint8))
    folder.put("images/04.png", np.zeros((16, 16, 3), np.uint8))
    for kind in ("images", "masks"):
        (folder.root / kind / "05.png").unlink()
    with pytest.raises(UserError, match=r"model\.init=") as refusal:
        reopened(run)
    text = str(refusal.value)
    assert "1 image added: new" in text
    assert "1 image removed: 05" in text
    assert "2 images replaced: 0" in text


def test_reopening_needs_no_detection(folder, tmp_path):
    dataset, run = recorded(folder.scenes(6), tmp_path / "run")
    shutil.copytree(folder.root / "masks", folder.root / "labels")
    with pytest.raises(UserError, match="several masks"):
        folder.open()
    assert names(reopened(run)) == names(dataset)


def test_an_edited_manifest_is_a_change(folder, tmp_path):
    rows = [f"images/0{n}.png,masks/0{n}.png,{'val' if n < 2 else 'train'}" for n in range(6)]
    file = folder.scenes(6).put("list.csv", "\n".join(["image,mask,split", *rows]))
    _, run = recorded(folder, tmp_path / "run", "data.root=none", f"data.manifest={file}")
    file.write_text(file.read_text().replace("00.png,val", "00.png,train"))
    with pytest.raises(UserError, match="1 image moved to another split: 00"):
        reopened(run)


def test_fingerprints_follow_contents_alone(folder, new_folder):
    def fingerprints(data):
        samples = data.open().split("val")
        return set(zip(image_fingerprints(samples), label_fingerprints(samples), strict=True))

    other = new_folder()
    for n in range(3):
        folder.scene(f"val/{n}", seed=n)
        other.scene(f"val/{9 - n}", seed=n)
    before = fingerprints(folder)
    assert fingerprints(other) == before
    other.put("masks/val/9.png", np.eye(16, dtype=np.uint8))
    assert fingerprints(other) != before


def test_a_run_among_its_own_data_is_no_data(folder):
    for n in range(6):
        folder.put(f"{n}.jpg", np.full((4, 4), 9 * n, np.uint8))
        folder.put(f"{n}.png")
    dataset, run = recorded(folder, folder.root)
    for name in ("predictions.png", "comparison.png"):
        folder.put(name)
    folder.put("comparison.json", "{}")
    assert names(folder.open()) == names(reopened(run)) == names(dataset)


def test_no_image_that_was_trained_on_is_scored(folder, new_folder, tmp_path):
    dataset, run = recorded(folder.scenes(12), tmp_path / "run")
    val = names(dataset)["val"]
    copy = new_folder()
    for n in range(14):  # Other names, so other lots; and two new images.
        copy.scene(f"x{n:02}", seed=n)
    assert scored(run) == val
    assert scored(run, f"data.root={copy.root}") == [f"x{n}" for n in [*val, 12, 13]]
    assert len(scored(run, f"data.root={copy.root}", "data.split=all")) == 14
    assert scored(run, "data.split=train") == names(dataset)["train"]
    folder.scene("added", seed=50)
    assert scored(run) == val

    own_split = new_folder()
    own_split.scene("val/a", seed=int(names(dataset)["train"][0]))
    with pytest.raises(UserError, match="trained on every one"):
        scored(run, f"data.root={own_split.root}")


@pytest.mark.parametrize("make", [shutil.copy, os.symlink, os.link])
def test_unlabelled_copies_of_validation_images_are_left_out(folder, new_folder, make):
    val, pool = folder.scenes(6).open().split("val")[0], new_folder()
    fresh = pool.put("fresh.png")
    make(val.image, pool.root / "other name.png")
    dataset = folder.open(f"data.unlabelled={pool.root}")
    assert [sample.image for sample in dataset.unlabelled] == [fresh]


def test_trainval_beside_val(folder):
    for n in range(8):
        folder.scene(f"trainval/{n}", seed=n)
    for n in (2, 5):
        folder.scene(f"val/v{n}", seed=n)
    dataset = folder.open()
    assert names(dataset) == {"train": list("013467"), "val": ["v2", "v5"]}
    assert any("Left out of training: 2 images" in note for note in dataset.notes)


def test_a_validation_split_that_repeats_training_is_none(folder):
    for split in ("train", "val"):
        for n in range(10):
            folder.scene(f"{split}/{n}", seed=n)
    train, val = names(folder.open()).values()
    assert sorted(train + val) == list("0123456789")


def test_copies_stay_on_one_side_of_a_held_out_share(folder):
    for n in range(40):
        folder.scene(f"{n:02}", seed=n % 20)
    train, val = ({int(name) % 20 for name in part} for part in names(folder.open()).values())
    assert val
    assert not train & val


def test_a_name_in_latin_1(folder, tmp_path):
    name = os.fsdecode(b"caf\xe9")
    folder.scenes(4).scene(name, seed=9)
    dataset, run = recorded(folder, tmp_path / "run")
    assert name in {sample.name for sample in reopened(run).split("all")}
    assert not check_dataset(dataset).problems


def test_format_1_keeps_its_held_out_images(tmp_path):
    run, data = Run(FORMAT_1 / "finished"), shutil.copytree(FORMAT_1 / "data", tmp_path / "data")
    validated = list(json.loads(run.metrics_file.read_text())["images"])
    assert names(reopened(run, f"data.root={data}")) == {
        "train": [f"{n:02}" for n in range(12) if f"{n:02}" not in validated],
        "val": validated,
    }
    assert scored(run, f"data.root={data}") == validated
    for kind in ("images", "masks"):
        (data / kind / "clip0/03.png").unlink()
    with pytest.raises(UserError, match="removed: 03"):
        reopened(run, f"data.root={data}")


def test_format_1_keeps_the_innermost_folders_split(folder, tmp_path):
    for n, place in enumerate(["train/dev1", "train/yard", "val/yard"]):
        folder.scene(f"{place}/{n}", seed=n)
    _, run = recorded(folder, tmp_path / "run")
    assert names(reopened(run)) == {"train": ["0", "1"], "val": ["2"]}
    run.data_file.unlink()
    assert names(reopened(run)) == {"train": ["1"], "val": ["0", "2"]}
