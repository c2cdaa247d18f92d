"""`segaug review` and `segaug compare RUN OTHER`, on a small network that has learnt its data."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torch import nn
from typer.testing import CliRunner

import segaug
from segaug import api
from segaug.cli import app
from segaug.config import DataConfig
from segaug.data import open_dataset
from segaug.errors import UserError
from segaug.evaluation.review import find_disputes, measure_dispute

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1"
NAMES = ["ground", "<b>leaf</b>", "lesion"]
SPOILERS = {
    "train/03": lambda mask: np.roll(mask, 5, axis=1),
    "train/07": lambda mask: np.uint8([0, 2, 1])[mask],
    "train/11": lambda mask: mask.clip(max=1),
    "val/02": lambda mask: leaf(np.random.default_rng(99)),
}


def leaf(rng):
    mask = np.zeros((48, 64), np.uint8)
    top, left = rng.integers(2, 20, 2)
    mask[top : top + 26, left : left + 40] = 1
    mask[top + 8 : top + 15, left + 10 : left + 17] = 2
    return mask


def train(data, out, steps):
    network = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 3, 1))
    schedule = {"steps": steps, "batch_size": 4, "lr": 0.03, "scale": 1, "precision": "float32"}
    data = {"root": data, "classes": NAMES}
    return segaug.train(data=data, model=network, train=schedule, out=out)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("leaves"), np.random.default_rng(0)
    for split, count in (("train", 16), ("val", 8), ("test", 1)):
        for name in (f"{split}/{index:02}" for index in range(count)):
            mask = leaf(rng)
            image = 200 * np.eye(3, dtype=np.uint8)[mask] + rng.integers(50, size=3, dtype=np.uint8)
            mask = SPOILERS[name](mask) if name in SPOILERS else mask
            mask[:2] = 255
            for kind, pixels in (("images", image), ("masks", mask)):
                (root / kind / split).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(root / kind / f"{name}.png")
    return root


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("run"), 80)


@pytest.fixture
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMAT_1, tmp_path / "work"))


def command(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_spoilt_masks_come_first_and_are_drawn(model, data):
    result = api.review(model, count=4)
    assert len(result["images"]) == 24  # The test split stays unseen.
    assert set(result["images"][:4]) == {f"{data}/images/{name}.png" for name in SPOILERS}
    erased = next(it for it in result["disputes"] if it["mask"].endswith("train/11.png"))
    assert (erased["labelled"], erased["predicted"]) == (NAMES[1], "lesion")

    page = (model.run.folder / "review.html").read_text(encoding="utf-8")
    places = [page.find(path) for path in result["images"][:5]]
    assert 0 < places[0] < places[1] < places[2] < places[3]
    assert places[4] == -1
    assert "&lt;b&gt;leaf" in page
    assert NAMES[1] not in page


def test_a_mended_mask_leaves_the_top(model, data, tmp_path):
    mended = shutil.copytree(data, tmp_path / "mended")
    mask = np.array(Image.open(path := mended / "masks/train/07.png"))
    Image.fromarray(np.where(mask % 255 > 0, 3 - mask, mask)).save(path)
    result = api.review(model, data={"root": mended, "split": "train"}, out=tmp_path / "page.html")
    stems = [Path(path).stem for path in result["images"]]
    assert (len(stems), set(stems[:2])) == (16, {"03", "11"})


class KnowsItsMasksByHeart:
    """Gives a training image's own mask. Otherwise it tells classes by colour, if it can."""

    size = None

    def __init__(self, dataset, needs_upright):
        self.classes, self.needs_upright = dataset.classes, needs_upright
        self.known = {
            image.tobytes(): mask for image, mask in map(dataset.read, dataset.split("train"))
        }
        self.upright = {dataset.read_image(it).tobytes() for it in dataset.split("val")}

    def label(self, images):
        def guess(image):
            is_lost = self.needs_upright and image.tobytes() not in self.upright
            return np.uint8(image.argmax(2) * (not is_lost))

        return [self.known.get(image.tobytes(), guess(image)) for image in images]

    def leads(self, pairs):
        for image, labels in pairs:
            (prediction,) = self.label([image])
            yield prediction, np.float32((prediction != labels) & (labels != 255))


@pytest.mark.parametrize(("needs_upright", "found"), [(False, ["03", "07", "11"]), (True, [])])
def test_images_are_turned_upside_down_if_the_model_can_read_them(needs_upright, found, data):
    dataset = open_dataset(DataConfig(root=data))
    model = KnowsItsMasksByHeart(dataset, needs_upright)
    disputed = [
        it for it in find_disputes(model, dataset, dataset.split("train")) if it.leads.any()
    ]
    assert [it.sample.name for it in disputed] == found
    for it in disputed:
        assert (it.prediction == it.image.argmax(2)).all()


def test_leads_are_differences_of_probabilities(model, monkeypatch):
    monkeypatch.setitem(segaug.inference.predictor.BAND_VALUES, model.device.type, 1)
    rng = np.random.default_rng(0)
    sizes = [(20, 30), (20, 30), (33, 17)]
    images = [rng.integers(256, size=(*size, 3), dtype=np.uint8) for size in sizes]
    masks = [rng.choice(np.uint8([0, 1, 2, 255]), size) for size in sizes]
    results = model.leads(zip(images, masks, strict=True))
    for image, mask, (prediction, leads) in zip(images, masks, results, strict=True):
        probabilities = model.probabilities(image)
        own = np.take_along_axis(probabilities, mask.clip(max=2)[None], 0)[0]
        np.testing.assert_allclose(leads, (probabilities.max(0) - own) * (mask != 255), atol=0.02)
        assert (prediction == probabilities.argmax(0)).mean() > 0.99


def test_an_erased_lesion_outranks_more_pixels_of_outline_or_of_doubt():
    prediction = leaf(np.random.default_rng(0)).repeat(2, 0).repeat(2, 1)

    def dispute(labels, lead):
        return measure_dispute(labels, prediction, lead * (labels != prediction), NAMES)

    erased = dispute(prediction.clip(max=1), 0.95)
    outline = dispute(np.roll(prediction, (1, 1), (0, 1)), 0.95)
    doubt = dispute(np.roll(prediction, 9, 0), 0.3)
    assert outline["pixels"] > erased["pixels"] == 14 * 14
    assert erased["score"] > 5 * max(outline["score"], doubt["score"]) > 0
    assert dispute(prediction, 1)["score"] == 0


def test_two_runs_are_compared_on_the_same_images(model, data, tmp_path):
    weak = train(data, tmp_path, 1)
    result = api.compare(weak, model)
    assert result["miou"] == [weak.metrics["miou"], model.metrics["miou"]]
    assert 0 < result["interval"][0] < result["difference"] < result["interval"][1]
    assert (result["verdict"], len(result["images"])) == ("better", 8)


def test_what_either_run_trained_on_is_left_out(model, data, tmp_path):
    more = shutil.copytree(data, tmp_path / "more")
    for kind in ("images", "masks"):
        (more / kind / "val/05.png").rename(more / kind / "train/new.png")
    result = api.compare(model, train(more, tmp_path / "run", 1))
    assert result["images"] == ["00", "01", "02", "03", "04", "06", "07"]


def test_the_commands_take_a_run_of_format_1(released):
    printed = command("review finished data.root=data --count 2 --json review.json")
    images = json.loads(Path("review.json").read_text())["images"]
    assert sorted(map(Path, images)) == sorted(Path.cwd().glob("data/images/*/*.png"))
    assert [path in printed for path in images[:3]] == [True, True, False]

    printed = command("compare finished finished data.root=data --json same.json")
    result = json.loads(Path("same.json").read_text())
    assert (result["interval"], result["images"]) == ([0, 0], ["03", "07", "08"])
    assert "Too few to tell" in printed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compare finished", "Give a second run"),
        ("compare finished data", "data is not a run"),
        ("compare finished finished --seeds 2", "Leave them out"),
        ("compare demo --json a.json", "--json is for two runs"),
        ("compare finished renamed data.root=data", "with the same data.classes"),
        ("review finished data.root=data --out mine.html", "will not be replaced"),
        ("review finished data.root=data --out pages", "not a page's name"),
    ],
)
def test_mistakes_are_named(line, message, released):
    Path("mine.html").write_text("<p>My notes</p>")
    config = shutil.copytree("finished", Path("renamed")) / "config.yaml"
    config.write_text(config.read_text().replace("ground", "soil"))
    with pytest.raises(UserError, match=message):
        command(line)
