"""The commands that train: `demo`, `train` and `compare`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from segaug.cli.console import ConfigAndSettings, Settings, config_from, console
from segaug.cli.imports import heavy_imports
from segaug.cli.tables import print_scores
from segaug.config import Config, load_config
from segaug.run import Run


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


def compare(
    words: ConfigAndSettings = None,
    seeds: Annotated[int, typer.Option(min=1, help="How many seeds, counted up from `seed`.")] = 3,
    sweep: Annotated[
        str | None, typer.Option(metavar="KEY=A,B,C", help="Compare values; ';' parts lists.")
    ] = None,
    variant: Annotated[
        list[str] | None,
        typer.Option(metavar="'NAME: KEY=VALUE...'", help="Repeat it; the first is the baseline."),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Runs at once. By default one per core or GPU.")
    ] = None,
) -> None:
    """Train variants over several seeds: by default plain, CutMix, ISDA and both."""
    config = config_from(words)
    with heavy_imports():
        from segaug.cli.differences import print_comparison
        from segaug.report.comparison import plot_comparison
        from segaug.training import comparing

    variants = comparing.choose_variants(config, sweep, variant or [])
    console.print(f"Training {len(variants)} variants × {seeds} seeds in {config.out}")
    summary = comparing.compare(
        config,
        variants,
        range(config.seed, config.seed + seeds),
        jobs,
        lambda name, seed, miou: console.print(f"{name}, seed {seed}: mIoU {100 * miou:.2f}"),
    )
    print_comparison(summary)
    plot_comparison(summary, config.out / "comparison.png")
    console.print(f"Wrote comparison.json and comparison.png to {config.out}")


def _train(config: Config) -> None:
    with heavy_imports():
        from segaug import training
        from segaug.cli.progress import Display

    with Display(config.train.batch_size) as display:
        metrics = training.train(config, display)
    if int(os.environ.get("RANK", 0)) == 0:
        print_scores(metrics)
        run = Run(config.out)
        if not run.report_file.exists():
            from segaug.report import write_report

            write_report(run)
        console.print(f"Report: {run.report_file}\nPictures: {run.pictures_file}")
