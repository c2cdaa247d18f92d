"""The commands that train: `demo` and `train`."""

from pathlib import Path
from time import monotonic
from typing import Annotated

import typer

from segaug.cli.arguments import ConfigAndSettings, Settings, config_from
from segaug.cli.imports import heavy_imports
from segaug.config import Config, load_config


def demo(
    out: Annotated[Path, typer.Option(help="The run's folder.")] = Path("runs/demo"),
    settings: Settings = None,
) -> None:
    """Draw synthetic street scenes, then train and evaluate on them. Needs no download."""
    config = load_config("demo", [f"out={out}", f"data.root={out / 'data'}", *(settings or [])])
    from segaug.data.synthetic import draw_dataset
    from segaug.files import atomic_folder

    if not (scenes := config.out / "data").exists():
        with atomic_folder(scenes) as folder:
            draw_dataset(folder, train=300, val=40)
    _train(config)


def train(words: ConfigAndSettings = None) -> None:
    """Train a segmenter. The same command again resumes it."""
    _train(config_from(words))


def _train(config: Config) -> None:
    started = monotonic()  # A budget covers the imports too.
    with heavy_imports():
        from segaug.jobs import train_and_report
    train_and_report(config, started=started)
