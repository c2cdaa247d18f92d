"""`segaug review`: the labels that a run disputes."""

from pathlib import Path
from typing import Annotated

import typer

from segaug.cli.arguments import JsonFile, RunFolder, Settings
from segaug.cli.imports import heavy_imports, load_run
from segaug.errors import UserError
from segaug.files import write_json
from segaug.outputs import guard_outputs, json_with
from segaug.run import Run


def review(
    run: RunFolder,
    settings: Settings = None,
    out: Annotated[
        Path | None, typer.Option(help="The HTML page to write. By default RUN/review.html.")
    ] = None,
    count: Annotated[int, typer.Option(min=1, help="How many images to show.")] = 20,
    json_file: JsonFile = None,
) -> None:
    """Find bad labels: the training and validation masks that the model disputes most surely."""
    overrides = settings or []
    Run(run).config(overrides)
    if json_file and json_file.suffix.lower() == ".html":
        raise UserError(f"{json_file} is a page's name. Give it as --out, and --json another.")
    with heavy_imports():
        from segaug.evaluation import data_for_review
        from segaug.jobs import review_run

    dataset, samples = data_for_review(Run(run), overrides)
    if json_file:
        guard_outputs([json_file], "--json", json_with("images", "disputes"), dataset.files)
    result = review_run(load_run(run, overrides), dataset, samples, out, count)
    if json_file:
        write_json(json_file, result)
