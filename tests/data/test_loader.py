import multiprocessing
import os
import signal

import cv2
import numpy as np
import pytest
import torch

from segaug.data import open_dataset
from segaug.data.transforms import Window, choose_crop
from segaug.data.workers import in_workers
from segaug.errors import UserError
from segaug.training.build import build_batches

SHORT = ("train.crop=32", "train.steps=4", "train.batch_size=4", "train.color_jitter=0.3")


@pytest.fixture
def copies(folder):
    rng = np.random.default_rng(0)
    for name in [*(f"train/{n}" for n in range(8)), "val/0"]:
        image = rng.integers(0, 256, (40, 56, 3), np.uint8)
        folder.put(f"images/{name}.png", image)
        folder.put(f"masks/{name}.png", (image[..., 0] > 128) * np.uint16(300))
    return folder


def batches(folder, *settings, stream=0, start_step=0, workers=0, rank=0, world_size=1):
    config = folder.config(*SHORT, *settings)
    make = build_batches(config, open_dataset(config.data), rank, world_size)[stream].make
    return in_workers(make, range(start_step, config.train.steps), workers, pin_memory=False)


def flat(stream):
    return torch.stack([torch.cat([part.flatten(1) for part in batch], 1) for batch in stream])


@pytest.mark.parametrize("stream", [0, 1], ids=["labelled", "unlabelled"])
def test_batches_depend_on_seed_and_step_alone(copies, tmp_path, stream):
    def run(*settings, **options):
        return flat(
            batches(
                copies,
                "data.labelled_share=0.4",
                "train.augment=Affine",
                *settings,
                stream=stream,
                **options,
            )
        )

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


def test_crops():
    assert choose_crop(None, 2, (40, 250), (40, 250)) == (64, 256)
    with pytest.raises(UserError, match=r"train\.crop is 512×512 .* 40×56"):
        choose_crop((512, 512), 2, (40, 56), (40, 56))


@pytest.fixture
def painted(folder):
    """Blocks whose colour tells their class, so that any slip between the two shows."""
    for n in range(4):
        labels = np.random.default_rng(n).integers(3, size=(4, 6), dtype=np.uint8)
        labels = labels.repeat(16, 0).repeat(16, 1)
        folder.put(f"images/{n}.png", 255 * np.eye(3, dtype=np.uint8)[labels])
        folder.put(f"masks/{n}.png", labels)
    return folder


@pytest.mark.parametrize(
    ("transform", "pads"),
    [
        ("{VerticalFlip: {p: 1}}", False),
        ("{Transpose: {p: 1}}", True),
        ("{Affine: {rotate: [30, 40], p: 1}}", True),
        ("{OneOf: {transforms: [{Rotate: {limit: [30, 40]}}], p: 1}}", True),
        ("{CoarseDropout: {p: 1}}", True),
    ],
)
def test_masks_follow_their_images_and_padding_is_ignored(painted, transform, pads):
    settings = "train.crop=64x96", "train.scale=1", "train.color_jitter=0"
    plain = next(batches(painted, *settings))
    images, labels = next(batches(painted, *settings, f"train.augment=[{transform}]"))
    assert not torch.equal(images, plain.images)
    counted = labels != 255
    assert (images.argmax(1) == labels)[counted].float().mean() > 0.97
    assert (images.amax(1) > 130)[counted].float().mean() > 0.97  # Padding is grey.
    assert counted.all() != pads


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ("VerticalFilp", "Did you mean VerticalFlip"),
        ("{Lambda: {image: os.system}}", "cannot take Lambda"),
        ("load", "cannot take load"),
        ("Normalize", "cannot take Normalize"),
        ("{Affine: {rotation: 5}}", "no argument rotation"),
        ("{Affine: {p: 7}}", "cannot be built"),
        ("{RandomCrop: {height: 99, width: 99}}", "RandomCrop fails"),
    ],
)
def test_unfit_transforms_are_refused_at_once(painted, transform, message):
    with pytest.raises(UserError, match=message):
        batches(painted, f"train.augment=[{transform}]")


def test_the_size_scales_images_of_any_size_alike(folder):
    for n, side in enumerate((20, 200)):
        folder.pair(f"train/{n}", np.ones((side // 2, side), np.uint8))
    folder.pair("val/0", np.zeros((8, 8), np.uint8))
    _, labels = next(batches(folder, "data.size=24", "train.scale=1"))
    assert (labels == 1).sum((1, 2)).tolist() == [12 * 24] * 4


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
