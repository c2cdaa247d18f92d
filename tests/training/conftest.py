import signal

import pytest

from segaug.config import load_config
from segaug.data.synthetic import draw_dataset
from segaug.errors import Stopped
from segaug.training import train
from segaug.training.trainer import Trainer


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
