"""The arguments that several commands share."""

import os
from pathlib import Path
from typing import Annotated

import typer

from segaug.config import Config, load_config

Settings = Annotated[
    list[str] | None,
    typer.Argument(metavar="KEY=VALUE...", help="Settings to override.", show_default=False),
]
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
JsonFile = Annotated[Path | None, typer.Option("--json", help="Also write the result here.")]
ConfigAndSettings = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[CONFIG] KEY=VALUE...",
        help="A YAML file or a recipe's name, then settings to override.",
        show_default=False,
    ),
]


def config_from(words: list[str] | None) -> Config:
    # A file's name may hold '=' too, as those under a comparison do.
    if words and ("=" not in words[0] or os.path.isfile(words[0])):  # noqa: PTH113 (any length)
        return load_config(words[0], words[1:])
    return load_config(None, words or [])
