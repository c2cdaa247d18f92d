import base64
import io
import json
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import pytest
import torch
from PIL import Image

import segaug
from segaug.data import ClassMap, open_dataset
from segaug.errors import UserError
from segaug.report import gallery, write_report
from segaug.report.curves import draw_curves, thin
from segaug.report.heatmaps import heatmap
from segaug.report.training import first_batch
from segaug.run import Run
from segaug.training import train
from segaug.training.trainer import Trainer


class Page(HTMLParser):
    """A run's report as a tree of elements."""

    def __init__(self, run):
        super().__init__()
        self.tree = TreeBuilder()
        self.handle_endtag, self.handle_data = self.tree.end, self.tree.data
        self.feed(run.report_file.read_text(encoding="utf-8"))
        self.root = self.tree.close()

    def handle_starttag(self, tag, attributes):
        self.tree.start(tag, dict(attributes))
        if tag in ("meta", "link", "img", "br"):
            self.tree.end(tag)

    def section(self, name):
        return self.root.find(f".//section[@id='{name}']")

    def table(self, name):
        rows = self.section(name).findall(".//tr")[1:]
        values = [[float(cell.text or 0) for cell in row.findall("td")] for row in rows]
        return [text(row.find("th")) for row in rows], np.array(values)


def text(element):
    return "".join(element.itertext())


def pixels(image):
    return np.array(Image.open(io.BytesIO(base64.b64decode(image.get("src").split(",")[1]))))


def metrics(run):
    return json.loads(run.metrics_file.read_bytes())


def assert_printed(printed, values):
    """Cells have one decimal below 10, and none above."""
    assert (abs(printed - values) <= np.where(values < 9.95, 0.0501, 0.501)).all()


def test_scores_are_those_of_the_run_and_names_stay_text(small_run):
    page, stored = Page(small_run), metrics(small_run)
    assert text(page.root.find(".//dd")) == f"{100 * stored['miou']:.2f}"
    rows = {text(row[0]): row for row in page.section("classes").findall(".//tr")[1:]}
    assert rows.keys() == stored["iou"].keys()
    for name, row in rows.items():
        values = [stored[key][name] for key in ("iou", "dice", "precision", "recall")]
        assert [*map(text, row[2:6])] == ["–" if it is None else f"{100 * it:.1f}" for it in values]
        assert text(row[7]) == stored["worst"][name][0]["image"]
    assert f"{100 * stored['miou_interval'][1]:.2f}" in text(page.root.find(".//p[@id='interval']"))
    names, shares = page.table("confusion")
    assert names[:3] == ["<b>a&b</b>", "$x_1$", "道路"]
    counts = np.array(stored["confusion"])
    assert_printed(shares, 100 * counts / counts.sum(1, keepdims=True))


def test_the_table_is_the_formula_on_the_stored_statistics(small_run):
    state = torch.load(small_run.checkpoint_files[0])["isda"]
    covariance = state["heads.0.statistics.covariance"]
    weight = segaug.load(small_run.folder, "cpu").model.classifiers[0].weight.detach().flatten(1)
    gaps = weight[None] - weight[:, None]
    expected = torch.einsum("yja,yab,yjb->yj", gaps, covariance, gaps).numpy()  # λ/2 is 1.
    assert expected.max() > 0.5
    assert_printed(Page(small_run).table("shifts")[1], expected)


def test_pictures_are_the_best_and_worst_images_with_their_predictions(small_run):
    scores, worst = metrics(small_run)["images"], list(metrics(small_run)["costs"])[:3]
    ranked = sorted(scores.keys() - worst, key=scores.get, reverse=True)
    figures = Page(small_run).section("images").findall("figure")
    names = [text(figure.find("figcaption")).split()[-1] for figure in figures]
    assert names == worst + ranked[:3]

    data, predictor = small_run.config().data.root / "val", segaug.load(small_run.folder, "cpu")
    _, truth, prediction, _ = map(pixels, figures[-1].iter("img"))
    colors, file = predictor.classes.colors, f"{names[-1]}.png"
    assert (truth == colors[np.array(Image.open(data / "masks" / file))]).all()
    assert (prediction == colors[predictor.predict(data / "images" / file)]).all()
    assert Image.open(small_run.folder / "predictions.png").width > 900


def test_each_class_shows_its_costliest_images_and_the_weakest_comes_first(small_run):
    stored, figures = metrics(small_run), Page(small_run).section("failures").iter("figure")
    shown = [(text(it.find("h3")), text(it.find("figcaption")).split()[-1]) for it in figures]
    weakest = sorted(stored["iou"], key=stored["iou"].get)
    assert shown == [(name, it["image"]) for name in weakest for it in stored["worst"][name][:2]]


def test_errors_leave_out_ignored_pixels_and_tell_missed_from_false():
    truth, prediction = np.uint8([[[0, 1, 255, 0]], [[0, 0, 0, 1]]])
    view = gallery.View("a", False, np.zeros((1, 4, 3), np.uint8), truth, prediction)
    classes, grey = ClassMap({"a": [0], "b": [1]}), (160, 160, 160)
    assert [*map(tuple, view.errors(classes)[0])] == [grey, gallery.RED, grey, gallery.RED]
    assert [*map(tuple, view.errors(classes, 0)[0])] == [
        gallery.GREEN,
        gallery.BLUE,
        grey,
        gallery.RED,
    ]


def test_metrics_of_a_released_version_are_printed_and_reported(tmp_path, capsys):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", tmp_path / "old")
    page = Page(segaug.train(out=folder / "finished", data=folder / "data").run)
    assert "mIoU 82.67" in capsys.readouterr().out
    assert [*map(text, page.section("classes").findall(".//tr")[1])] == ["ground", "", "91.8"]
    captions = page.section("images").iter("figcaption")
    assert [text(caption).split()[-1] for caption in captions] == ["08", "03", "07"]


def test_the_batch_is_what_the_model_saw(small_run, tmp_path, monkeypatch):
    seen, loss = [], Trainer._loss
    monkeypatch.setattr(Trainer, "_loss", lambda self, x: seen.append(x.labelled) or loss(self, x))
    train(config := small_run.config([f"out={tmp_path}", "train.steps=1"]))
    images, labels = first_batch(config, dataset := open_dataset(config.data), torch.device("cpu"))
    assert (images == seen[0][0].movedim(1, -1).numpy()).all()
    assert (labels == seen[0][1].numpy()).all()
    shown = pixels(Page(small_run).section("batch").findall(".//img")[1])
    counted = labels[0] != 255
    assert (shown[counted] == dataset.classes.colors[labels[0][counted]]).all()


def test_a_plain_run_does_not_speak_of_isda(plain_run):
    page = Page(plain_run)
    assert page.section("shifts") is None
    assert "λ" not in text(page.section("curves"))
    assert "no mixing" in text(page.section("batch"))


def test_many_classes_show_the_largest_pairs():
    values = np.eye(150) * 90
    values[140, 7], values[3, 99] = 8, 5
    shown = heatmap(values, [str(index) for index in range(150)], "Blues")
    assert shown.pairs == [("140", "7", 8), ("3", "99", 5)]
    assert len(shown.names) == 20
    assert shown.rows[shown.names.index("140")][shown.names.index("7")].value == 8


def test_thousands_of_classes_give_a_small_page(new_run, tmp_path):
    run = new_run(tmp_path, 3000, "train.steps=1", "isda.strength=auto", images=4)
    assert run.report_file.stat().st_size < 1 << 20
    assert len(Page(run).section("classes").findall(".//tr")[1:]) == 200
    assert "stores no confusion matrix" in text(Page(run).section("confusion"))


def test_large_images_are_fewer_and_cropped(small_run, monkeypatch):
    monkeypatch.setattr(gallery, "MOST_PIXELS", 32 * 48)
    predictor, dataset = segaug.load(small_run.folder, "cpu"), open_dataset(small_run.config().data)
    (best,), (_,) = gallery.Gallery(predictor, dataset, metrics(small_run)).best_and_worst()
    mask = np.array(Image.open(dataset.config.root / f"val/masks/{best.name}.png"))
    assert best.is_cropped
    assert (best.truth == mask[16:48, 24:72]).all()
    assert gallery.shrink(np.zeros((2160, 3840), np.int16)).shape == (288, 512)


def test_a_run_without_data_or_checkpoint_says_so(small_run, tmp_path):
    run = Run(shutil.copytree(small_run.folder, tmp_path / "run"))
    run.checkpoint_files[0].unlink()
    settings = run.config_file.read_text(encoding="utf-8")
    moved = settings.replace(str(run.config().data.root), str(tmp_path / "gone"))
    run.config_file.write_text(moved, encoding="utf-8")
    write_report(run)
    page = Page(run)
    assert "could not be read" in text(page.section("images"))
    assert "checkpoint.pt, which is gone" in text(page.section("shifts"))
    assert page.table("confusion")[1].any()
    run.metrics_file.unlink()
    with pytest.raises(UserError, match="has not finished"):
        write_report(run)


def test_writing_again_gives_the_same_page_and_leaves_randomness_alone(small_run):
    before, state = small_run.report_file.read_bytes(), torch.get_rng_state()
    write_report(small_run)
    assert small_run.report_file.read_bytes() == before
    assert torch.equal(torch.get_rng_state(), state)


def test_curves_average_long_logs_and_skip_missing_values():
    steps = np.arange(1000.0)
    assert thin(np.stack([steps, steps % 2], 1)).tolist() == [[4.5 + i, 0.5] for i in steps[::10]]
    curves = draw_curves([{"step": 1, "loss": 2.0, "miou": 0.0}, {"step": 2, "loss": None}])
    assert [curve[:2] for curve in curves] == [("Training loss", 2), ("Validation mIoU", 0)]
