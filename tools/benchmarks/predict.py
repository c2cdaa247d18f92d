"""Using an FPN on ResNet-18 with 19 classes, beside a plain smp script in float32."""

import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import segaug
from benchmarks import plain_model
from benchmarks.plain_model import ARCH, CLASSES, ENCODER
from benchmarks.tables import Row
from benchmarks.timing import ON_GPU, command, milliseconds, python, slow_milliseconds
from segaug.config import load_config, to_yaml
from segaug.models import build_model, save_weights

# (height, width), and the number of files for the commands.
SIZES = {(64, 64): 50, (360, 480): 20, (2160, 3840): 1}


def rows(scratch):
    write_models(scratch)
    yield from calls(scratch)
    yield from commands(scratch)


def calls(run):
    predictors = [
        partial(plain_model.label, plain_model.load(run / "smp.pt")),
        segaug.load(run),
        segaug.load(run, overrides=["eval.precision=float32"]),
    ]
    for size in SIZES:
        is_slow = size[0] > 1000 and not ON_GPU
        measure = partial(slow_milliseconds, rounds=1) if is_slow else milliseconds
        plain, ours, exact = measure(*(partial(predict, picture(size)) for predict in predictors))
        yield Row(
            f"`load(run)(image)`, {size[1]}×{size[0]}",
            plain,
            ours,
            f"{plain / exact:.2f}× in float32",
        )
    images = [picture((64, 64))] * 64
    plain, ours = milliseconds(lambda: [*map(predictors[0], images)], lambda: predictors[1](images))
    yield Row("`load(run)(images)`, a list of 64 of 64×64", plain, ours)


def commands(run):
    def compare(name, job, folder, *words, rounds):
        plain = plain_command(job, run, folder)
        return Row(name, *slow_milliseconds(plain, command(job, run, *words), rounds=rounds))

    for size, count in SIZES.items():
        folder = run / str(size[0])
        write_files(folder, size, count)
        for job, words in {
            "predict": [folder / "images", "--out", folder / "out"],
            "evaluate": [f"data.images={folder}/images", f"data.masks={folder}/masks"],
        }.items():
            name = f"`segaug {job}`, {count} of {size[1]}×{size[0]}"
            yield compare(name, job, folder, *words, rounds=1 if size[0] > 1000 else 3)
    yield compare("`segaug export`", "export", run, "--out", run / "model.onnx", rounds=1)


def plain_command(job, run, folder):
    words = "-m", plain_model.__name__, job, run / "smp.pt", folder
    return python(*words, cwd=Path(__file__).parents[1], stderr=subprocess.DEVNULL)


def write_models(folder):
    classes = ", ".join(f"c{index}: {index}" for index in range(CLASSES))
    settings = [f"model.arch={ARCH}", f"model.encoder={ENCODER}", f"data.classes={{{classes}}}"]
    config = load_config(None, settings)
    (folder / "config.yaml").write_text(to_yaml(config))
    save_weights(build_model(config.model, CLASSES, pretrained=False), folder / "model.safetensors")
    torch.save(plain_model.build().state_dict(), folder / "smp.pt")


def write_files(folder, size, count):
    image = picture(size)
    for kind, suffix, pixels in (("images", "jpg", image), ("masks", "png", image[..., 0] // 16)):
        (folder / kind).mkdir(parents=True)
        for index in range(count):
            Image.fromarray(pixels).save(folder / kind / f"{index}.{suffix}")


def picture(size):
    blobs = np.random.default_rng(0).integers(256, size=(9, 16, 3), dtype=np.uint8)
    return np.array(Image.fromarray(blobs).resize(size[::-1]))
