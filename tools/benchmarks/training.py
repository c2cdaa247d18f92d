"""`segaug train` with ISDA and CutMix, beside a plain smp and albumentations loop without them.

Both train DeepLabV3+ with AdamW from the same PNGs, with as many workers. The tuned loop has our
precision and memory format. A step's time leaves out the start and the warm-up.
"""

import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.tables import Row
from benchmarks.timing import DEVICE, ON_GPU, command, python
from segaug.data.synthetic import draw_dataset
from segaug.devices import choose_precision
from segaug.run import Run


class Case(NamedTuple):
    encoder: str
    crop: int
    batch: int
    workers: int
    warmup: int
    steps: int


class Times(NamedTuple):
    step: float
    whole: float


# smp takes no crop of 769. The warm-up outlasts the batches that the workers have made in advance.
LARGE = [Case(encoder, 768, 8, 12, 30, 90) for encoder in ("resnet18", "resnet101")]
if not ON_GPU:
    LARGE = [Case("resnet18", 384, 4, 0, 2, 16)]
SMALL = Case("resnet18", 64, 8, 4, 30, 300) if ON_GPU else Case("resnet18", 64, 8, 0, 5, 100)


def rows(scratch):
    large, small, cache = scratch / "large", scratch / "small", f"data.cache={scratch}/cache"
    draw_dataset(large, train=24 if ON_GPU else 4, val=1, size=(1024, 2048))
    precision = str(choose_precision("auto", DEVICE)).removeprefix("torch.")
    tuning = ["--channels-last", *([] if precision == "float32" else ["--precision", precision])]
    for case in LARGE:
        name = f"A step, {case.encoder}, {case.batch} × {case.crop}² from 2048×1024"
        usual, own, tuned = plain(large, case), ours(large, case), plain(large, case, *tuning)
        yield Row(name, usual.step, own.step, f"{1000 * case.batch / own.step:.1f} images/s")
        yield Row(f"{name}, beside the tuned loop", tuned.step, own.step)
        yield Row(f"{name}, with `data.cache`", usual.step, ours(large, case, cache).step)

    draw_dataset(small, train=32, val=1, size=(96, 128))
    usual, own = plain(small, SMALL), ours(small, SMALL)
    yield Row("A step, resnet18, 8 × 64² from 128×96", usual.step, own.step)
    note = "ours also checks, validates, saves and reports"
    yield Row(f"`segaug train`, {SMALL.steps} such steps", usual.whole, own.whole, note)


def plain(root, case, *flags):
    script, start = Path(__file__).with_name("plain_training.py"), time.perf_counter()
    printed = python("-P", script, root, *map(str, case), *flags, stdout=subprocess.PIPE)().stdout
    return Times(float(printed), 1000 * (time.perf_counter() - start))


def ours(root, case, *settings):
    words = f"model.arch=deeplabv3plus model.encoder={case.encoder} model.pretrained=false "
    words += f"train.crop={case.crop} train.batch_size={case.batch} train.workers={case.workers} "
    words += f"train.steps={case.steps} mix.kind=cutmix"
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        command("train", *words.split(), f"data.root={root}", f"out={out}", *settings)()
        whole, log = time.perf_counter() - start, Run(Path(out)).log()
    step = (log[-1]["seconds"] - log[case.warmup - 1]["seconds"]) / (case.steps - case.warmup)
    return Times(1000 * step, 1000 * whole)
