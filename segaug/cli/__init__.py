"""The command line. Commands import torch only once their settings are known to be sound."""

import sys

import typer

from segaug.cli import check, learn, use
from segaug.errors import Stopped, UserError

app = typer.Typer(
    help="Semantic segmentation with pixel-wise ISDA and mask-aware CutMix.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    learn.demo,
    learn.train,
    use.evaluate,
    use.predict,
    use.score,
    check.check,
    learn.compare,
    use.export,
):
    app.command()(command)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="segaug")
    except Stopped as stop:
        print(stop, file=sys.stderr)
        sys.exit(130)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
