"""evaluate, predict, score and export, on runs with random weights."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from typer.testing import CliRunner

import segaug
from segaug.cli import app
from segaug.config import load_config, to_yaml
from segaug.data import open_dataset
from segaug.data.synthetic import draw_dataset
from segaug.errors import UserError
from segaug.models import build_model, save_weights

LABEL_IDS = np.array([7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33])


def command(*words):
    result = CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def metrics_of(folder, *words):
    command(*words, "--json", folder / "scores.json")
    return json.loads((folder / "scores.json").read_text())


def make_run(folder, *settings):
    """As if trained on a GPU from downloaded weights, neither of which loading may ask for."""
    config = load_config(None, ["device=cuda", "model.encoder=tu-resnet10t", *settings])
    dataset = open_dataset(config.data)
    torch.manual_seed(0)
    model = build_model(config.model, len(dataset.classes), pretrained=False)
    with torch.no_grad():  # Centred logits, so that every class is predicted somewhere.
        image = torch.from_numpy(dataset.read(dataset.split("val")[0])[0]).permute(2, 0, 1)
        model.classifiers[0].bias -= model.eval()(image[None])[0].logits.mean((0, 2, 3))
    folder.mkdir()
    (folder / "config.yaml").write_text(to_yaml(config.model_copy(update={"data": dataset.config})))
    save_weights(model, folder / "model.safetensors")
    return folder


def noise(path, size=(64, 64)):
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(path.name.encode()))
    Image.fromarray(rng.integers(256, size=(*size, 3), dtype=np.uint8)).save(path)
    return path


def own_data(root, values, splits=("train", "val"), names="ab"):
    for split in splits:
        (root / "masks" / split).mkdir(parents=True)
        for name in names:
            noise(root / "images" / split / f"{name}.png")
            mask = values[np.arange(64) * len(values) // 64][None].repeat(64, axis=0)
            Image.fromarray(mask).save(root / "masks" / split / f"{name}.png")
    return root


def read(path):
    return np.array(Image.open(path))


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    draw_dataset(root, train=1, val=3, size=(50, 70), test=2)
    return root


@pytest.fixture(scope="module")
def run(scenes, tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("runs") / "run", f"data.root={scenes}")


@pytest.mark.parametrize("form", ["labelids", "index", "color", "coco"])
def test_scoring_saved_predictions_is_evaluating(form, run, scenes, tmp_path):
    out, flag = tmp_path / "out", ["--train-ids"] * (form == "index")
    command("predict", run, scenes / "leftImg8bit/val", "--out", out, "--format", form)
    evaluated = metrics_of(tmp_path, "evaluate", run)
    assert metrics_of(tmp_path, "score", out, f"data.root={scenes}", *flag) == evaluated
    assert {"miou", "iou", "category_miou", "iiou"} <= evaluated.keys()


def test_the_test_split_is_predicted_for_the_server_but_not_scored(run, scenes, tmp_path):
    command("predict", run, scenes / "leftImg8bit/test", "--out", tmp_path, "--format", "labelids")
    images, predictor = list(scenes.glob("leftImg8bit/test/*/*.png")), segaug.load(run)
    assert sorted(it.name for it in tmp_path.iterdir()) == sorted(it.name for it in images)
    for image in images:
        assert Image.open(tmp_path / image.name).mode == "L"
        np.testing.assert_array_equal(read(tmp_path / image.name), LABEL_IDS[predictor(image)])
    with pytest.raises(UserError, match="public labels are blank"):
        command("evaluate", run, "data.split=test")


def test_evaluate_prints_a_table_and_takes_settings(run, tmp_path):
    plain = metrics_of(tmp_path, "evaluate", run)
    printed = command("evaluate", run)
    assert "traffic light" in printed
    assert f"mIoU {100 * plain['miou']:.2f}" in printed
    assert f"{100 * plain['miou_interval'][0]:.2f} to" in printed
    road = [f"{100 * plain[key]['road']:.2f}" for key in ("iou", "dice", "precision", "recall")]
    assert ["road", *road, f"{plain['area_ratio']['road']:.2f}×"] in map(
        str.split, printed.split("\n")
    )
    settings = ["eval.scales=0.75,1", "eval.flip=true", "eval.window=48"]
    assert metrics_of(tmp_path, "evaluate", run, *settings)["confusion"] != plain["confusion"]


@pytest.mark.parametrize(
    "values",
    [
        np.array([0, 255], np.uint8),
        np.array([1, 2, 3], np.uint8),
        np.array([0, 1, 300], np.uint16),
        np.array([[0, 0, 0], [200, 10, 10], [10, 10, 200]], np.uint8),
    ],
    ids=["0 and 255", "no 0", "16 bits", "colours"],
)
def test_predictions_hold_the_users_own_values(values, tmp_path):
    data, out = own_data(tmp_path / "data", values), tmp_path / "out"
    run = make_run(tmp_path / "run", f"data.root={data}")
    command("predict", run, data / "images/val", "--out", out)
    written = Image.open(out / "a.png")
    written = np.array(written.convert("RGB") if values.ndim == 2 else written)
    np.testing.assert_array_equal(
        np.unique(written.reshape(-1, *values.shape[1:]), axis=0), np.unique(values, axis=0)
    )
    scored = metrics_of(tmp_path, "score", out, f"data.root={data}")
    assert scored == metrics_of(tmp_path, "evaluate", run)


def test_other_data_without_splits_is_scored_whole(tmp_path):
    values = np.array([0, 1, 2], np.uint8)
    own = own_data(tmp_path / "own", values, [""], "abcde")
    other = own_data(tmp_path / "other", values[:2], [""], "vwxyz")
    run = make_run(tmp_path / "run", f"data.root={own}")
    validated = metrics_of(tmp_path, "evaluate", run)
    (run / "metrics.json").write_text(json.dumps(validated))

    place = [f"data.images={other}/images", f"data.masks={other}/masks"]
    scores = metrics_of(tmp_path, "evaluate", run, *place)
    assert (len(scores["images"]), len(scores["iou"])) == (5, 3)
    command("predict", run, other / "images", "--out", tmp_path / "out")
    assert (
        metrics_of(tmp_path, "score", tmp_path / "out", *place, "data.classes=3")["miou"]
        == scores["miou"]
    )
    # The run's own data, moved: its training images must not be scored.
    moved = shutil.move(own, tmp_path / "moved")
    assert metrics_of(tmp_path, "evaluate", run, f"data.root={moved}") == validated
    assert len(validated["images"]) < 5


@pytest.mark.parametrize("form", ["index", "coco"])
def test_predictions_of_the_held_out_images_score_as_those(form, tmp_path):
    data = own_data(tmp_path / "data", np.array([0, 1, 2], np.uint8), [""], "abcde")
    run = make_run(tmp_path / "run", f"data.root={data}", "data.classes=background,a,b")
    evaluated = metrics_of(tmp_path, "evaluate", run)
    for name in evaluated["images"]:
        noise(tmp_path / "held out" / f"{name}.png")
    command("predict", run, tmp_path / "held out", "--out", tmp_path / "out", "--format", form)
    settings = [f"data.root={data}", "data.classes=background,a,b"]
    assert metrics_of(tmp_path, "score", tmp_path / "out", *settings) == evaluated


def test_a_manifests_groups_are_resampled_whole(tmp_path):
    data = own_data(tmp_path, np.array([0, 1], np.uint8), ["val"], "abcde")
    rows = [
        f"images/val/{it}.png,masks/val/{it}.png,val,{'xxyy '[k]}" for k, it in enumerate("abcde")
    ]
    (data / "list.csv").write_text("\n".join(["image,mask,split,group", *rows]))
    printed = command("score", data / "masks/val", f"data.manifest={data}/list.csv")
    assert "by resampling 3 groups" in printed


def test_coco_results_load_in_pycocotools(tmp_path):
    for split, image_id in (("train", 5), ("valid", 77)):
        noise(tmp_path / "data" / split / f"{split}.jpg")
        square = {"image_id": image_id, "segmentation": [[5, 5, 30, 5, 30, 30, 5, 30]]}
        content = {
            "images": [{"id": image_id, "file_name": f"{split}.jpg", "height": 64, "width": 64}],
            "annotations": [square | {"id": 1, "category_id": 90}],
            "categories": [{"id": 90, "name": "brush"}, {"id": 13, "name": "sign"}],
        }
        (tmp_path / "data" / split / "_annotations.coco.json").write_text(json.dumps(content))
    data, out = f"data.root={tmp_path / 'data'}", tmp_path / "results.json"
    run = make_run(tmp_path / "run", data)
    for _ in range(2):
        command("predict", run, tmp_path / "data/valid", "--out", out, "--format", "coco")

    annotations = tmp_path / "data/valid/_annotations.coco.json"
    results = COCO(annotations).loadRes(str(out)).imgToAnns[77]
    drawn = sum(it["category_id"] * coco_mask.decode(it["segmentation"]) for it in results)
    labels = segaug.load(run).predict(tmp_path / "data/valid/valid.jpg")
    np.testing.assert_array_equal(drawn, np.array([0, 13, 90])[labels])
    assert metrics_of(tmp_path, "score", out, data) == metrics_of(tmp_path, "evaluate", run)
    with pytest.raises(UserError, match="will not be replaced"):
        command("predict", run, tmp_path / "data/valid", "--out", annotations, "--format", "coco")


def test_images_with_one_stem_get_a_file_each(run, tmp_path):
    sizes = {"a.jpg": (40, 33), "a.png": (41, 33), "deep/a.png": (42, 33), "deep/b c.JPG": (43, 33)}
    for name, size in sizes.items():
        noise(tmp_path / name, size)
    for _ in range(2):  # Again over its own output, which lies among the images.
        command("predict", run, tmp_path, "--out", tmp_path / "out", "--format", "overlay")
    written = {
        str(it.relative_to(tmp_path / "out")): read(it).shape[0]
        for it in tmp_path.glob("out/**/*.png")
    }
    assert written == {"a.jpg.png": 40, "a.png.png": 41, "deep/a.png": 42, "b c.png": 43}


@pytest.mark.parametrize("target", ["images/val", "masks/val"])
def test_the_users_files_are_never_overwritten(target, run, tmp_path):
    own_data(tmp_path, np.array([0, 1], np.uint8))
    before = (tmp_path / target / "a.png").read_bytes()
    with pytest.raises(UserError, match=r"a\.png .* will not be replaced"):
        command("predict", run, tmp_path / "images/val", "--out", tmp_path / target)
    assert (tmp_path / target / "a.png").read_bytes() == before


def test_a_broken_image_is_named_after_the_rest_are_done(run, tmp_path):
    noise(tmp_path / "in/b.png")
    (tmp_path / "in/a.png").write_text("no picture")
    with pytest.raises(UserError, match=r"a\.png cannot be read[\s\S]*1 of 2"):
        command("predict", run, tmp_path / "in", "--out", tmp_path / "out")
    assert read(tmp_path / "out/b.png").shape == (64, 64)


def test_a_photo_is_predicted_upright(run, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (70, 50)).save(tmp_path / "photo.jpg", exif=exif)
    command("predict", run, tmp_path / "photo.jpg", "--out", tmp_path)
    assert read(tmp_path / "photo.png").shape == (70, 50)


def test_export_says_what_it_leaves_out(run, tmp_path):
    printed = command("export", run, "eval.flip=true", "--out", tmp_path / "new/model.onnx")
    assert "eval.flip is left out" in printed
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["model.onnx"]
    with pytest.raises(UserError, match="not an ONNX file's name"):
        command("export", run, "--out", run / "model.safetensors")


def test_mistakes_give_a_message_and_no_traceback(run, tmp_path, segaug_command):
    for words, message in [
        (["evaluate", tmp_path], "is not a run"),
        (["predict", run, tmp_path, "--out", tmp_path], "holds no images"),
        (["evaluate", run, "eval.flipp=true"], "Did you mean eval.flip?"),
    ]:
        result = segaug_command(*words)
        assert result.returncode == 1
        assert message in result.stderr
        assert "Traceback" not in result.stderr


def test_a_command_that_succeeds_writes_no_errors(run, segaug_command):
    result = segaug_command("evaluate", run)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(("module", "heavy"), [("cli", "numpy"), ("evaluation", "torch")])
def test_help_loads_no_numpy_and_scoring_no_torch(module, heavy):
    code = f"import sys, segaug.cli, segaug.{module}; sys.exit('{heavy}' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
