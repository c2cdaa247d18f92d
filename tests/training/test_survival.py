import errno
import os
import random
import signal
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load_file

from segaug.errors import UserError
from segaug.run import Run
from segaug.training import train
from segaug.training.run_dir import claimed


def assert_same_end(first, second):
    first, second = Run(first), Run(second)
    for which in ("last", "best"):
        weights = (load_file(run.weights(which)) for run in (first, second))
        torch.testing.assert_close(*weights, rtol=0, atol=0)
    states = [
        torch.load(run.checkpoint_files[0], weights_only=True)["isda"] for run in (first, second)
    ]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert [(e["step"], e["loss"]) for e in first.log()] == [
        (e["step"], e["loss"]) for e in second.log()
    ]


@pytest.mark.parametrize(
    ("number", "settings"),
    [
        (signal.SIGINT, "mix.kind=cutmix model.arch=fpn"),
        (signal.SIGTERM, "train.optimizer=sgd data.labelled_share=0.4 semi.start=0.2"),
        (signal.SIGTERM, "data.labelled_share=0.4 semi.start=0.8"),
    ],
)
def test_a_stopped_run_ends_like_one_never_stopped(
    configure, interrupt, tmp_path, number, settings
):
    train(configure(*settings.split(), f"out={tmp_path / 'straight'}"))
    interrupt(configure(*settings.split()), 3, number)
    train(configure(*settings.split(), "train.workers=2"))
    assert_same_end(tmp_path / "run", tmp_path / "straight")


def test_a_killed_run_ends_like_one_never_stopped(configure, words, tmp_path):
    train(configure(f"out={tmp_path / 'first'}"))
    more = "train.steps=40 mix.kind=cutmix train.checkpoint_every=3 train.validate_every=7 "
    more += "data.size=60 loss.dice=1 train.augment=RandomRotate90,Affine train.ema=0.9 "
    more = [
        *more.split(),
        "train.clip_grad=1",
        "train.layer_decay=0.9",
        f"model.init={tmp_path}/first",
    ]
    train(configure(*more, f"out={tmp_path / 'straight'}"))
    run, dice = Run(tmp_path / "run"), random.Random(0)
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    for during_save in (True, False, True):
        done = len(run.log())
        with subprocess.Popen(
            [sys.executable, "-m", "segaug", "train", *words, *more], env=environment
        ) as process:
            while process.poll() is None and len(run.log()) <= done:
                time.sleep(0.005)
            while (
                during_save and process.poll() is None and not any(run.folder.glob(".checkpoint*"))
            ):
                pass
            time.sleep(0 if during_save else dice.uniform(0, 0.05))
            process.kill()
        assert process.returncode in (0, -signal.SIGKILL)
    train(configure(*more))
    assert_same_end(run.folder, tmp_path / "straight")
    assert not any(run.folder.glob(".*.partial"))


@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_a_damaged_checkpoint_falls_back_on_the_one_before(configure, interrupt, tmp_path, damage):
    train(configure(f"out={tmp_path / 'straight'}"))
    config = configure("train.checkpoint_every=2")
    interrupt(config, 3)
    newest = Run(config.out).checkpoint_files[0]
    content = newest.read_bytes()
    middle = len(content) // 2
    newest.write_bytes(
        content[:middle] + (b"" if damage == "cut" else b"\x7f" * 999 + content[middle + 999 :])
    )
    train(config)
    assert_same_end(config.out, tmp_path / "straight")


def test_a_full_disk_costs_no_checkpoint(configure, interrupt, tmp_path, monkeypatch):
    train(configure(f"out={tmp_path / 'straight'}"))
    interrupt(configure(), 3)
    fsync = os.fsync

    def full(descriptor):
        if os.fstat(descriptor).st_size > 100_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"No space left.*intact"):
        patch.setattr(os, "fsync", full)
        train(configure())
    assert torch.load(next(configure().out.glob("checkpoint*")), weights_only=True)["step"] == 3
    train(configure())
    assert_same_end(tmp_path / "run", tmp_path / "straight")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("message", ["damaged", "format version 99"])
def test_foreign_checkpoints_are_refused_and_run_no_code(configure, interrupt, tmp_path, message):
    interrupt(configure(), 3)
    for path in Run(configure().out).checkpoint_files:
        torch.save(
            Trap(tmp_path / "sprung") if message == "damaged" else {"format_version": 99}, path
        )
    with pytest.raises(UserError, match=message):
        train(configure())
    assert not (tmp_path / "sprung").exists()


def test_a_finished_run_is_never_overwritten(configure):
    metrics, folder = train(configure()), configure().out
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert train(configure()) == metrics
    with pytest.raises(UserError, match=r"train\.lr was .* and is now 0\.5"):
        train(configure("train.lr=0.5"))
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_users_own_file_is_never_overwritten(configure):
    own = configure().out / "config.yaml"
    own.parent.mkdir()
    own.write_text("seed: 1\n")
    with pytest.raises(UserError, match="will not be replaced"):
        train(configure())
    assert own.read_text() == "seed: 1\n"


def test_two_processes_cannot_share_a_folder(configure, words, segaug_command):
    with claimed(Run(configure().out)):
        result = segaug_command("train", *words)
    assert result.returncode == 1
    assert result.stderr.startswith("error: Another process is training into")
