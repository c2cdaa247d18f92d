"""`segaug check`: how a data set was understood, and what is wrong with it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Column, Table

from segaug.cli.console import ConfigAndSettings, JsonFile, config_from, console, progress
from segaug.errors import UserError
from segaug.files import write_json
from segaug.formatting import counted

if TYPE_CHECKING:
    from segaug.data import ClassMap, Survey

Sheet = Annotated[
    Path | None,
    typer.Option(help="A new PNG for the contact sheet. By default it goes to a temporary folder."),
]


def check(words: ConfigAndSettings = None, json_file: JsonFile = None, sheet: Sheet = None) -> None:
    """Read a whole data set, show how it was understood, and list every bad file."""
    config = config_from(words)
    from segaug.data import check_dataset, open_dataset
    from segaug.data.visualize import save_contact_sheet

    dataset = open_dataset(config.data)
    if json_file and dataset.holds(json_file):
        raise UserError(f"{json_file} is part of the data. Give --json another file.")
    console.print("\n".join(dataset.notes))
    with progress("Checking", dataset.image_count) as advance:
        survey = check_dataset(dataset, advance)

    splits = ", ".join(f"{tally.images:,} {name}" for name, tally in survey.splits.items())
    console.print(f"{counted(survey.images, 'image')}: {splits}.")
    console.print(_pixel_table(dataset.classes, survey))
    for line in survey.warnings + survey.problems:
        console.print(line)
    if json_file:
        write_json(json_file, survey.as_json())
    if saved := save_contact_sheet(dataset, sheet):
        console.print(f"Contact sheet: {saved}")
    if survey.problems:
        raise UserError(f"The data has {counted(len(survey.problems), 'problem')}, listed above.")
    console.print("No bad files.")


def _pixel_table(classes: "ClassMap", survey: "Survey") -> Table:
    from segaug.data.values import spell_all

    numbers = (Column(name, justify="right", no_wrap=True) for name in ("pixels", "share"))
    table = Table(Column("class", overflow="fold"), "values", *numbers, box=None)
    rows = [*classes.values.items(), ("(ignored)", classes.ignore)]
    counts = [*survey.pixels.tolist(), survey.ignored]
    total = max(1, sum(counts))
    for (name, values), count in zip(rows, counts, strict=True):
        table.add_row(name, spell_all(values), f"{count:,}", f"{count / total:.2%}")
    return table
