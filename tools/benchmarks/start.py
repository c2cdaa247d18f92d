"""Start-up, beside `python -c "import torch"`."""

import subprocess

from benchmarks.tables import Row
from benchmarks.timing import command, python, slow_milliseconds


def rows(scratch):
    cases = {
        "`from segaug import ISDALoss, CutMix`": python(
            "-c", "from segaug import ISDALoss, CutMix"
        ),
        "`segaug --help`": command("--help"),
        "A config error": command("train", "train.stpes=1", check=False, stderr=subprocess.DEVNULL),
    }
    peer, *times = slow_milliseconds(python("-c", "import torch"), *cases.values(), rounds=5)
    for name, time in zip(cases, times, strict=True):
        yield Row(name, peer, time)
