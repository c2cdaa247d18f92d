"""The command line. Commands import torch only once their settings are known to be sound."""

import sys

import typer

from segaug.cli import check, compare, pick, predict, review, train
from segaug.errors import Stopped, UserError

app = typer.Typer(
    help="Semantic segmentation with pixel-wise ISDA and mask-aware CutMix.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    train.demo,
    train.train,
    predict.evaluate,
    predict.predict,
    predict.score,
    check.check,
    review.review,
    compare.compare,
    pick.pick,
    predict.export,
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
