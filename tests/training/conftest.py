import signal

import numpy as np
import pytest
from PIL import Image

from segaug.config import load_config
from segaug.data.synthetic import draw_dataset
from segaug.devices import choose_device
from segaug.errors import Stopped
from segaug.training import Callbacks, build, train
from segaug.training.budget import Planner
from segaug.training.distributed import Cluster
from segaug.training.runner import complete, prepare_data
from segaug.training.trainer import Trainer


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    draw_dataset(root, train=5, val=5, size=(50, 70))
    return root


@pytest.fixture(scope="session")
def blocks(tmp_path_factory):
    """Colour tells the class, so that a slip between image and labels costs mIoU."""
    root, rng = tmp_path_factory.mktemp("blocks"), np.random.default_rng(0)
    for name in [*(f"train/{n}" for n in range(6)), "val/0", "val/1"]:
        labels = rng.integers(3, size=(3, 4), dtype=np.uint8).repeat(21, 0).repeat(23, 1)
        for kind, pixels in (
            ("images", 200 * np.eye(3, dtype=np.uint8)[labels]),
            ("masks", labels),
        ):
            (path := root / kind / f"{name}.png").parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)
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


@pytest.fixture
def prepared(configure):
    """A trainer for some settings, with the first step's batches."""

    def prepare(*settings):
        config = complete(configure(*settings))
        cluster = Cluster(choose_device(config.device))
        config, dataset, survey = prepare_data(config, cluster, Callbacks())
        config, model = Planner(config, dataset, survey, None, cluster, 0, print).plan()
        batches = [it.make(0) for it in build.build_batches(config, dataset) if it]
        return build.build_trainer(config, model, dataset, survey.train_pixels, cluster), batches

    return prepare


@pytest.fixture
def interrupt():
    """Train until a signal arrives during some step."""

    def run(config, at_step, number=signal.SIGINT):
        step = Trainer.step

        def step_then_signal(trainer, *batches):
            result = step(trainer, *batches)
            if trainer.steps_done == at_step:
                signal.raise_signal(number)
            return result

        with pytest.MonkeyPatch.context() as patch, pytest.raises(Stopped, match=f"step {at_step}"):
            patch.setattr(Trainer, "step", step_then_signal)
            train(config)

    return run
