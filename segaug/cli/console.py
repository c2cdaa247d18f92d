"""The terminal, and the arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

# No markup or emoji codes: class names and paths are the user's text.
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)

Settings = Annotated[
    list[str] | None,
    typer.Argument(metavar="KEY=VALUE...", help="Settings to override.", show_default=False),
]
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
JsonFile = Annotated[Path | None, typer.Option("--json", help="Also write the result here.")]
