"""`segaug compare`: two finished runs, or variants that it trains."""

import os
from pathlib import Path
from typing import Annotated

import typer

from segaug.cli.arguments import JsonFile, config_from
from segaug.cli.imports import heavy_imports, load_run
from segaug.config import Config
from segaug.errors import UserError
from segaug.files import write_json
from segaug.outputs import guard_outputs, json_with
from segaug.run import Run
from segaug.terminal.console import console


def compare(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[CONFIG | RUN OTHER_RUN] KEY=VALUE...",
            help="A YAML file or a recipe's name, or two finished runs; then settings to override.",
            show_default=False,
        ),
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, help="How many seeds, counted up from `seed`: 3.")
    ] = None,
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
    json_file: JsonFile = None,
) -> None:
    """Score two runs on the same images, or train variants over several seeds.

    The variants are by default plain, CutMix, ISDA and both.
    """
    words = words or []
    if words and os.path.isfile(Run(Path(words[0])).config_file):  # noqa: PTH113 (any length)
        if seeds or sweep or variant or jobs:
            raise UserError(
                f"{words[0]} is a run, and --seeds, --sweep, --variant and --jobs train new ones. "
                f"Leave them out, or give {Run(Path(words[0])).config_file} and another out."
            )
        _compare_runs(words, json_file)
    elif json_file:
        raise UserError("--json is for two runs. Variants go to comparison.json in `out`.")
    else:
        _compare_variants(config_from(words), seeds or 3, sweep, variant or [], jobs)


def _compare_runs(words: list[str], json_file: Path | None) -> None:
    if len(words) < 2:
        raise UserError(f"Give a second run: segaug compare {words[0]} OTHER_RUN.")
    runs, overrides = [Run(Path(word)) for word in words[:2]], words[2:]
    for run in runs:
        run.config(overrides)
    with heavy_imports():
        from segaug.evaluation import data_for_run
        from segaug.jobs import compare_runs

    dataset, split = data_for_run(runs[0], overrides, rival=runs[1])
    if json_file:
        guard_outputs([json_file], "--json", json_with("runs", "verdict"), dataset.files)
    result = compare_runs([load_run(run.folder, overrides) for run in runs], dataset, split)
    if json_file:
        write_json(json_file, result)


def _compare_variants(
    config: Config, seeds: int, sweep: str | None, listed: list[str], jobs: int | None
) -> None:
    with heavy_imports():
        from segaug.report.comparison import plot_comparison
        from segaug.terminal.differences import print_comparison
        from segaug.training import comparing

    variants = comparing.choose_variants(config, sweep, listed)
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
