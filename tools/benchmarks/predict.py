"""Using an FPN on ResNet-18 with 19 classes, beside a plain smp script in float32."""

import subprocess
from functools import partial
from pathlib import Path

import cv2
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
VIDEOS = {(120, 160): 200, (720, 1280): 10}


def rows(scratch):
    write_models(scratch)
    yield from calls(scratch)
    yield from commands(scratch)


def calls(run):
    model = plain_model.load(run / "smp.pt")
    predictors = [
        partial(plain_model.label, model),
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
    image = picture((360, 480))
    plain, ours = milliseconds(
        lambda: plain_model.logits_of(model, image).softmax(0).cpu().numpy(),
        lambda: predictors[1].probabilities(image),
    )
    yield Row("`load(run).probabilities(image)`, 480×360", plain, ours)


def commands(run):
    def compare(name, job, folder, *words, rounds):
        plain = plain_command(job, run, folder)
        ours = command("predict" if job == "video" else job, run, *words)
        return Row(name, *slow_milliseconds(plain, ours, rounds=rounds))

    for size, count in SIZES.items():
        folder = run / str(size[0])
        write_files(folder, size, count)
        for job, words in {
            "predict": [folder / "images", "--out", folder / "out"],
            "evaluate": [f"data.images={folder}/images", f"data.masks={folder}/masks"],
        }.items():
            name = f"`segaug {job}`, {count} of {size[1]}×{size[0]}"
            yield compare(name, job, folder, *words, rounds=1 if size[0] > 1000 else 3)
    for size, count in VIDEOS.items():
        write_video(clip := run / f"video-{size[0]}/clip.mp4", size, count)
        name = f"`segaug predict`, a video of {count} frames of {size[1]}×{size[0]}"
        yield compare(name, "video", clip.parent, clip, "--out", clip.parent / "out", rounds=1)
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


def write_video(path, size, count):
    path.parent.mkdir()
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 25, size[::-1])
    for shift in range(count):
        writer.write(np.roll(picture(size), shift, 1))
    writer.release()


def picture(size):
    blobs = np.random.default_rng(0).integers(256, size=(9, 16, 3), dtype=np.uint8)
    return np.array(Image.fromarray(blobs).resize(size[::-1]))
