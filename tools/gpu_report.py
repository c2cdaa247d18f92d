"""Every GPU check and benchmark, within ten minutes, ending in a table of what passed.

With `--camvid` the `camvid` recipe runs too. Further `key=value` words go to that training.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.tables import print_header, print_row

ROOT = Path(__file__).parents[1]
TESTS_THAT_USE_A_GPU = [
    "tests/ops",
    "tests/isda/test_forms.py",
    "tests/isda/test_loss.py",
    "tests/isda/test_statistics.py",
    "tests/test_mixing.py",
    "tests/test_metrics.py",
    "tests/training/test_gpu.py",
    "tests/test_api.py",
    "tests/inference/test_predictor.py",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--camvid", type=Path, help="CamVid, as images/<split> and masks/<split>")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("error: torch sees no GPU.")

    with tempfile.TemporaryDirectory() as out:
        stages = {
            "tests": ["-m", "pytest", "-q", *TESTS_THAT_USE_A_GPU],
            "loss benchmark": ["tools/benchmark.py", "loss"],
            "default model benchmark": ["tools/benchmark.py", "light"],
            "training benchmark": ["tools/benchmark.py", "training"],
        }
        if arguments.camvid:
            words = [f"data.root={arguments.camvid.resolve()}", f"out={out}", *arguments.settings]
            stages["camvid recipe"] = ["-m", "segaug", "train", "camvid", *words]
        rows = []
        for name, command in stages.items():
            start = time.perf_counter()
            failed = subprocess.run([sys.executable, *command], cwd=ROOT).returncode
            seconds = f"{time.perf_counter() - start:.0f}"
            rows.append((name, "FAILED" if failed else "passed", seconds))
    print_header("Stage", "Result", "Seconds")
    for row in rows:
        print_row(*row)
    sys.exit(any(result == "FAILED" for _, result, _ in rows))


if __name__ == "__main__":
    main()
