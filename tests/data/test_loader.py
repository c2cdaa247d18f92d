import multiprocessing
import os
import signal

import cv2
import numpy as np
import pytest
import torch

from segaug.data import check_dataset, open_dataset
from segaug.data.loader import choose_crop, training_batches, unlabelled_batches
from segaug.data.transforms import Window
from segaug.errors import UserError

SHORT = ("train.crop=32", "train.steps=4", "train.batch_size=4", "train.color_jitter=0.3")


@pytest.fixture
def copies(folder):
    image = np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8)
    for name in [*(f"train/{n}" for n in range(8)), "val/0"]:
        folder.put(f"images/{name}.png", image)
        folder.put(f"masks/{name}.png", (image[..., 0] > 128) * np.uint16(300))
    return folder


def batches(folder, *settings, stream=training_batches, **options):
    config = folder.config(*SHORT, *settings)
    return stream(open_dataset(config.data), config, **options)


def flat(stream):
    return torch.stack([torch.cat([part.flatten(1) for part in batch], 1) for batch in stream])


@pytest.mark.parametrize("stream", [training_batches, unlabelled_batches])
def test_batches_depend_on_seed_and_step_alone(copies, tmp_path, stream):
    def run(*settings, **options):
        return flat(batches(copies, "data.labelled_share=0.4", *settings, stream=stream, **options))

    state, plain = torch.get_rng_state(), run()
    assert len(plain.flatten(0, 1).unique(dim=0)) == 16
    assert torch.equal(run(workers=2), plain)
    assert torch.equal(run(start_step=3), plain[3:])
    assert torch.equal(torch.cat([run(rank=r, world_size=2) for r in (0, 1)], 1), plain)
    assert all(torch.equal(run(f"data.cache={tmp_path}"), plain) for _ in range(2))
    assert not torch.equal(run("seed=1"), plain)
    assert torch.equal(torch.get_rng_state(), state)


def test_each_epoch_shows_each_image_once(folder):
    for n in range(5):
        folder.pair(f"train/{n}", np.full((32, 32), n, np.uint8))
    folder.pair("val/0", np.zeros((32, 32), np.uint8))
    stream = batches(folder, "train.batch_size=2", "train.steps=10", "train.scale=1")
    epochs = torch.cat([batch.labels[:, 0, 0] for batch in stream]).view(4, 5)
    assert (epochs.sort().values == torch.arange(5)).all()
    assert len(epochs.unique(dim=0)) > 1


def test_padding_is_ignored(folder):
    folder.pair("a", np.ones((2, 2), np.uint8))
    images, labels = next(batches(folder, "data.classes=2", "train.scale=1", "train.crop=16"))
    assert images.is_contiguous(memory_format=torch.channels_last)
    assert [(labels[0] == value).sum() for value in (0, 1, 255)] == [0, 4, 252]


@pytest.mark.parametrize("scale", [0.2, 0.6, 1, 1.7, 3])
def test_image_and_labels_line_up(scale):
    """Both hold each pixel's column, so a shift of half a pixel would show as a bias."""
    columns = np.tile(np.arange(250, dtype=np.int16), (90, 1))
    for seed in range(6):
        window = Window.draw(np.random.default_rng(seed), (90, 250), (64, 97), (scale, scale), True)
        image, labels = np.empty((64, 97, 3), np.float32), np.empty((64, 97), np.int16)
        window.cut_image(np.dstack([columns] * 3).astype(np.float32), image)
        window.cut_labels(columns, labels, 32767)
        offset = (image[..., 0] - labels)[labels != 32767]
        assert abs(offset).max() < 0.55
        assert abs(offset.mean()) < 0.1


def test_shrinking_averages_instead_of_skipping():
    noise = np.random.default_rng(0).integers(0, 256, (400, 400, 3), np.uint8)
    out = np.empty((80, 80, 3), np.uint8)
    Window.draw(np.random.default_rng(0), (400, 400), (80, 80), (0.2, 0.2), False).cut_image(
        noise, out
    )
    assert out.std() < 1.2 * cv2.resize(noise, (80, 80), interpolation=cv2.INTER_AREA).std()


def test_the_cache_is_renewed_when_a_file_changes(folder, tmp_path):
    settings = (f"data.cache={tmp_path}", "data.classes=2", "train.scale=1")
    for value in (0, 1):
        folder.pair("a", np.full((32, 32), value, np.uint8))
        assert (next(batches(folder, *settings)).labels == value).all()
    assert len(list(tmp_path.rglob("*.npy"))) == 2


def test_crops(copies):
    survey = check_dataset(copies.open())
    assert choose_crop(copies.config().train, survey) == (64, 64)
    with pytest.raises(UserError, match=r"train\.crop is 512×512 .* 40×56"):
        choose_crop(copies.config("train.crop=512").train, survey)


def test_workers_outlast_signals_and_end_with_the_loader(copies):
    cv2.resize(np.zeros((900, 900, 3), np.uint8), (1500, 1500))  # Starts OpenCV's threads.
    before = set(multiprocessing.active_children())
    stream = batches(copies, "train.steps=100", workers=2)
    next(stream)
    workers = set(multiprocessing.active_children()) - before
    for worker in workers:
        for number in (signal.SIGINT, signal.SIGTERM):
            sender = multiprocessing.get_context("fork").Process(
                target=os.kill, args=(worker.pid, number)
            )
            sender.start()
            sender.join()
    assert len([next(stream) for _ in range(20)]) == 20
    stream.close()
    assert len(workers) == 2
    assert not any(worker.is_alive() for worker in workers)


def test_a_workers_error_arrives_as_its_plain_message(folder):
    folder.pair("a", np.full((32, 32), 89, np.uint8))
    with pytest.raises(UserError, match=r"^[^\n]*a\.png holds the value 89[^\n]*$"):
        next(batches(folder, "data.classes=2", workers=1))
