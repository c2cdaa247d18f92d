"""Every feature beside what one would use instead. Inputs are synthetic.

Prints a table for each part, and at the end the rows in which segaug is the slower.
"""

import argparse
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

from benchmarks.tables import print_header, print_row, print_rows
from benchmarks.timing import describe_machine

PARTS = [
    "loss",
    "mixing",
    "metric",
    "loader",
    "training",
    "own_module",
    "predict",
    "light",
    "pick",
    "score",
    "measures",
    "review",
    "check",
    "formats",
    "start",
]


def run_part(name):
    part = import_module(f"benchmarks.{name}")
    print(f"\n## {name}\n\n{part.__doc__.strip()}")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SEGAUG_CACHE"] = f"{scratch}/checked"
        return print_rows(part.rows(Path(scratch)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"{unknown.pop()} is none of {', '.join(PARTS)}")
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

    print(describe_machine(), flush=True)
    rows = []
    for name in parts:
        # A process for each part, so that none inherits another's heap.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            rows += pool.submit(run_part, name).result()
    if slower := sorted((row for row in rows if row.ratio < 1), key=lambda row: row.ratio):
        print_header("Slower than its peer", "Ratio")
        for row in slower:
            print_row(row.case, f"{row.ratio:.2f}×")


if __name__ == "__main__":
    main()
