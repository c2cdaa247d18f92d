"""`segaug pick`: which images to label."""

from pathlib import Path
from typing import Annotated

import typer

from segaug.cli.arguments import Settings
from segaug.cli.imports import heavy_imports
from segaug.config import load_config
from segaug.formatting import counted
from segaug.terminal.console import progress, say


def pick(
    images: Annotated[Path, typer.Argument(metavar="IMAGES", help="A folder of images.")],
    count: Annotated[int, typer.Option(min=1, help="How many to pick.")],
    out: Annotated[Path, typer.Option(help="A .txt file for the list. Its .png is the sheet.")],
    settings: Settings = None,
    labelled: Annotated[
        list[Path] | None,
        typer.Option(help="What is labelled already: an earlier list, a data set or a run."),
    ] = None,
) -> None:
    """Choose the images to label, so that they cover the rest. The most useful come first."""
    config = load_config(None, settings or [])
    from segaug.picking.job import PickJob

    job = PickJob(images, count, out, labelled or [], config)
    with heavy_imports():
        import segaug.picking.tokens  # noqa: F401

    total = len(job.candidates) + len(job.labelled)
    say(f"Looking at {counted(total, 'image')}, of which {len(job.labelled):,} are labelled.")
    with progress("Encoding", total) as advance:
        job.run(advance)
    say("\n".join([*job.notes, f"To label: {job.out}", f"Contact sheet: {job.sheet}"]))
