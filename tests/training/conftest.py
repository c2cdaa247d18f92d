import pytest

from segaug.config import load_config
from segaug.data.synthetic import draw_dataset


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    draw_dataset(root, train=5, val=5, size=(50, 70))
    return root


@pytest.fixture
def words(scenes, tmp_path):
    """Settings for a run of a second or so."""
    tiny = "model.arch=linknet model.encoder=tu-test_resnet model.pretrained=false train.crop=40"
    more = "train.steps=6 train.batch_size=2 train.precision=float32 device=cpu"
    return [*tiny.split(), *more.split(), f"data.root={scenes}", f"out={tmp_path / 'run'}"]


@pytest.fixture
def configure(words):
    return lambda *more: load_config(None, [*words, *more])
