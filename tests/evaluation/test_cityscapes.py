"""Every measure against cityscapesscripts, and the predictions that must be refused."""

import shutil

import numpy as np
import pytest
from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as official
from cityscapesscripts.helpers.labels import labels as official_labels
from PIL import Image

from segaug.config import DataConfig
from segaug.data import open_dataset
from segaug.errors import UserError
from segaug.evaluation import open_predictions

TRAIN_IDS = np.array([label.trainId for label in official_labels if label.id >= 0], np.uint8)
ABSENT = (16, 31)  # Tunnels and trains are in neither truth nor prediction.
FRAME = "ulm_000001_000019"


def boxes(rng, count):
    for top, left, height, width in rng.integers((0, 0, 1, 1), (60, 100, 25, 40), (count, 4)):
        yield slice(top, top + height), slice(left, left + width)


def write_frames(root, seed=0, split="val", kind="gtFine"):
    """Random boxes of every label, with instances and crowds, and predictions that err likewise."""
    rng = np.random.default_rng(seed)
    ids = np.setdiff1d(np.arange(34), ABSENT)
    (root / "results").mkdir(exist_ok=True)
    for folder in (kind, "leftImg8bit"):
        (root / folder / split / "ulm").mkdir(parents=True)
    for index in range(4):
        instances = np.full((64, 104), 7, np.uint16)
        for number, box in enumerate(boxes(rng, 60)):
            label = rng.choice(ids[ids != 28])  # Buses are predicted, but absent.
            is_instance = label >= 24 and rng.random() < 0.8
            instances[box] = 1000 * label + number if is_instance else label
        truth = np.where(instances >= 1000, instances // 1000, instances).astype(np.uint8)
        prediction = np.roll(truth, 1, axis=1)
        for box in boxes(rng, 20):
            prediction[box] = rng.choice(ids)

        frame = f"ulm_{index:06}_000019"
        Image.new("RGB", (104, 64)).save(root / f"leftImg8bit/{split}/ulm/{frame}_leftImg8bit.png")
        Image.fromarray(truth).save(root / f"{kind}/{split}/ulm/{frame}_{kind}_labelIds.png")
        Image.fromarray(instances).save(root / f"{kind}/{split}/ulm/{frame}_{kind}_instanceIds.png")
        Image.fromarray(prediction).save(root / f"results/{frame}_anything.png")
    return root


def score(root, split="val", train_ids=False, **settings):
    dataset = open_dataset(DataConfig(root=root, **settings))
    return open_predictions(root / "results", dataset, split, train_ids).score().to_json()


def rewrite(path, change):
    Image.fromarray(change(np.array(Image.open(path)))).save(path)


@pytest.mark.parametrize("seed", range(4))
def test_every_measure_is_the_official_scorers(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(np, "in1d", np.isin, raising=False)  # numpy 2.4 dropped it.
    monkeypatch.setattr(official.args, "quiet", True)
    monkeypatch.setattr(official.args, "JSONOutput", False)
    write_frames(tmp_path, seed)
    files = [sorted(map(str, tmp_path.rglob(name))) for name in ("*anything.png", "*labelIds.png")]
    theirs, ours = official.evaluateImgLists(*files, official.args), score(tmp_path)

    for mean, their_mean, each, their_each in [
        ("miou", "averageScoreClasses", "iou", "classScores"),
        ("iiou", "averageScoreInstClasses", "class_iiou", "classInstScores"),
        ("category_miou", "averageScoreCategories", "category_iou", "categoryScores"),
        ("category_miiou", "averageScoreInstCategories", "category_iiou", "categoryInstScores"),
    ]:
        assert ours[mean] == pytest.approx(theirs[their_mean], abs=1e-12)
        defined = {name: value for name, value in ours[each].items() if value is not None}
        expected = {name: it for name, it in theirs[their_each].items() if not np.isnan(it)}
        assert defined == pytest.approx(expected, abs=1e-12)
    evaluated = np.flatnonzero(TRAIN_IDS != 255)
    assert ours["confusion"] == np.array(theirs["confMatrix"])[evaluated][:, evaluated].tolist()
    assert ours["iou"]["train"] is None


def test_coarse_labels_score_like_fine_ones(tmp_path):
    for kind in ("gtFine", "gtCoarse"):
        (tmp_path / kind).mkdir()
        write_frames(tmp_path / kind, kind=kind)
    assert score(tmp_path / "gtCoarse", labels="coarse") == score(tmp_path / "gtFine")


def test_iiou_needs_every_frames_instances(tmp_path):
    whole = score(write_frames(tmp_path))
    next(tmp_path.rglob("*instanceIds.png")).unlink()
    partial = score(tmp_path)
    assert "iiou" not in partial
    assert partial["miou"] == whole["miou"]


def test_train_ids_score_when_declared(tmp_path):
    expected = score(write_frames(tmp_path))
    for path in (tmp_path / "results").iterdir():
        rewrite(path, TRAIN_IDS.take)
    assert score(tmp_path, train_ids=True)["iou"] == expected["iou"]


def test_a_frame_of_low_label_ids_is_not_taken_for_train_ids(tmp_path):
    for path in write_frames(tmp_path).rglob("*.png"):
        if "leftImg8bit" not in path.name:
            rewrite(path, lambda ids: np.where(ids < 12, 7, 11).astype(ids.dtype))
    assert score(tmp_path)["miou"] > 0.4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (TRAIN_IDS.take, "holds train ids"),
        (lambda ids: TRAIN_IDS[ids] % 255, "holds train ids"),
        (lambda ids: ids[::2, ::2], r"is 52×32 \(width×height\), but the labels .* are 104×64"),
        (lambda ids: np.where(ids == 7, 89, ids), "holds the value 89"),
        (lambda ids: np.dstack([ids, ids, ids + 1]), "holds the colours"),
    ],
)
def test_one_bad_file_is_named(change, message, tmp_path):
    rewrite(write_frames(tmp_path) / f"results/{FRAME}_anything.png", change)
    with pytest.raises(UserError, match=f"{FRAME}_anything.png {message}"):
        score(tmp_path)


def test_missing_extra_and_double_files_are_named(tmp_path):
    path = write_frames(tmp_path) / f"results/{FRAME}_anything.png"
    double = shutil.copy(path, path.with_name(f"{FRAME}.png"))
    with pytest.raises(UserError, match=f"both predict {FRAME}"):
        score(tmp_path)
    double.rename(path.with_name("bonn_000001_000019.png"))
    with pytest.raises(UserError, match=r"holds bonn_000001_000019\.png"):
        score(tmp_path)
    path.unlink()
    with pytest.raises(UserError, match=f"no prediction for {FRAME}"):
        score(tmp_path)


def test_the_blank_test_split_is_refused(tmp_path):
    for path in write_frames(tmp_path, split="test").rglob("*labelIds.png"):
        rewrite(path, lambda ids: ids % 4)
    with pytest.raises(UserError, match="public labels are blank"):
        score(tmp_path, "test")
