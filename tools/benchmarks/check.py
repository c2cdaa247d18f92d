"""`segaug check` on new files, beside a script that decodes them and counts the masks' values."""

import os
import tempfile
from functools import partial

import numpy as np

from benchmarks.copies import write_copies
from benchmarks.tables import Row
from benchmarks.timing import command, python, slow_milliseconds
from segaug.data.synthetic import draw_scene

CASES = [(1000, 96, 128), (10_000, 96, 128), (50, 1024, 2048)]
PLAIN = """
import sys, collections, pathlib, numpy as np
from PIL import Image
root, pixels = pathlib.Path(sys.argv[1]), collections.Counter()
for path in (root / "images").iterdir():
    image, mask = Image.open(path).convert("RGB"), Image.open(root / "masks" / path.name)
    assert image.size == mask.size
    pixels.update(dict(zip(*np.unique(mask, return_counts=True))))
"""


def rows(scratch):
    for count, height, width in CASES:
        root = scratch / str(count)
        image, ids = draw_scene((height, width), np.random.default_rng(0))
        write_copies(root / "images", image, count)
        write_copies(root / "masks", (ids % 7).astype(np.uint8), count)
        times = slow_milliseconds(python("-c", PLAIN, root), partial(check, root))
        yield Row(f"`segaug check`, {count:,} of {width}×{height}", *times)


def check(root):
    with tempfile.TemporaryDirectory() as fresh:  # Nothing is remembered from an earlier round.
        environment = os.environ | {"SEGAUG_CACHE": fresh, "TMPDIR": fresh}
        command("check", f"data.root={root}", env=environment)()
