"""The commands that train: `demo`, `train` and `compare`."""

from pathlib import Path
from time import monotonic
from typing import Annotated

import typer

from segaug.cli.arguments import ConfigAndSettings, Settings, config_from
from segaug.cli.imports import heavy_imports
from segaug.config import Config, load_config
from segaug.errors import UserError
from segaug.terminal.console import console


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
        from segaug.report.comparison import plot_comparison
        from segaug.terminal.differences import print_comparison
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
    if summary["variants"][1:]:
        plot_comparison(summary, config.out / "comparison.png")
    console.print(f"Wrote the comparison to {config.out}")
    if failed := summary["failed"]:
        raise UserError("\n".join(f"{name} failed at {why}" for name, why in failed.items()))


def _train(config: Config) -> None:
    started = monotonic()  # A budget covers the imports too.
    with heavy_imports():
        from segaug.jobs import train_and_report
    train_and_report(config, started=started)
