import numpy as np
import pytest
from PIL import Image

from segaug.config import load_config
from segaug.report import write_report
from segaug.run import Run
from segaug.training import train

AWKWARD_NAMES = ["<b>a&b</b>", "$x_1$", "道路", r"$\broken{$", "_hidden"]
TINY = [
    "device=cpu",
    "model.encoder=tu-test_resnet",
    "model.pretrained=false",
    "model.options={decoder_pyramid_channels: 32, decoder_segmentation_channels: 32}",
    "train.steps=6",
    "train.batch_size=4",
    "train.crop=64",
]


def make_run(folder, classes, *settings, size=(64, 96), images=8):
    """Train on squares whose colour gives their class, and write the report."""
    rng = np.random.default_rng(0)
    colors = rng.integers(0, 256, (classes, 3), np.uint8)
    for split in ("train", "val"):
        for index in range(images):
            labels = rng.integers(0, classes, (8, 12), np.uint16)
            labels = labels.repeat(size[0] // 8, 0).repeat(size[1] // 12, 1)
            for kind, pixels in (("images", colors[labels]), ("masks", labels)):
                (folder / "data" / split / kind).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(folder / "data" / split / kind / f"a&{index}.png")
    names = [*AWKWARD_NAMES, *(f"class {index}" for index in range(5, classes))][:classes]
    (folder / "classes.txt").write_text("\n".join(names), encoding="utf-8")
    places = [f"out={folder}/run", f"data.root={folder}/data", f"data.classes={folder}/classes.txt"]
    train(load_config(None, [*TINY, *places, *settings]))
    write_report(run := Run(folder / "run"))
    return run


@pytest.fixture(scope="session")
def new_run():
    return make_run


@pytest.fixture(scope="session")
def plain_run(tmp_path_factory):
    """Two classes, with neither ISDA nor mixing."""
    return make_run(tmp_path_factory.mktemp("plain"), 2, "isda.strength=0", "mix.kind=none")


@pytest.fixture(scope="session")
def small_run(tmp_path_factory):
    settings = "isda.strength=2", "isda.balance=0", "isda.covariance=full", "mix.kind=cutmix"
    return make_run(tmp_path_factory.mktemp("small"), 5, *settings, "mix.p=1")


@pytest.fixture(scope="session")
def wide_run(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("wide"), 150, "isda.strength=auto", "mix.kind=classmix")
