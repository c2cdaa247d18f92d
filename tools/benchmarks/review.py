"""Reviewing labels, comparing two runs and counting areas, beside plain smp scripts in float32.

The model is that of the part `predict`. Its weights are random, so it disputes nearly every pixel.
"""

import io
from contextlib import redirect_stdout
from functools import partial

from benchmarks import plain_model
from benchmarks.predict import plain_command, write_files, write_models
from benchmarks.tables import Row
from benchmarks.timing import command, slow_milliseconds
from segaug import api

# (height, width), and the number of files.
SIZES = {(96, 128): 100, (768, 1024): 6}


def rows(run):
    write_models(run)
    for size, count in SIZES.items():
        folder, case = run / str(size[0]), f"{count} of {size[1]}×{size[0]}"
        write_files(folder, size, count)
        data = {"images": folder / "images", "masks": folder / "masks"}
        settings = [f"data.{key}={place}" for key, place in data.items()]
        areas = [run, data["images"], "--format", "areas", "--out", folder / "areas.csv"]
        for job, name, ours in [
            ("review", "review", command("review", run, *settings)),
            ("compare", "compare RUN OTHER", command("compare", run, run, *settings)),
            ("areas", "predict --format areas", command("predict", *areas)),
        ]:
            plain = plain_command(job, run, folder)
            yield Row(f"`segaug {name}`, {case}", *slow_milliseconds(plain, ours, rounds=1))
        for job, runs in {"review": [run], "compare": [run, run]}.items():
            plain = partial(plain_model.main, job, run / "smp.pt", folder)
            with redirect_stdout(io.StringIO()):
                times = slow_milliseconds(
                    plain, partial(getattr(api, job), *runs, data=data), rounds=1
                )
            yield Row(f"`{job}` from Python, {case}", *times)
