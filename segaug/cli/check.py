"""`segaug check`: how a data set was understood, and what is wrong with it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Column, Table

from segaug.cli.arguments import ConfigAndSettings, JsonFile, config_from
from segaug.errors import UserError
from segaug.files import write_json
from segaug.formatting import counted
from segaug.outputs import guard_outputs, json_with
from segaug.terminal.console import console, progress

if TYPE_CHECKING:
    from segaug.data import ClassMap, Dataset, Survey

Sheet = Annotated[
    Path | None,
    typer.Option(help="A new PNG for the contact sheet. By default it goes to a temporary folder."),
]
Manifest = Annotated[
    Path | None,
    typer.Option(
        help="A new CSV file for the samples as found, to correct and give as data.manifest."
    ),
]


def check(
    words: ConfigAndSettings = None,
    json_file: JsonFile = None,
    sheet: Sheet = None,
    manifest: Manifest = None,
) -> None:
    """Read a whole data set, show how it was understood, and list every bad file."""
    config = config_from(words)
    from segaug.data import check_dataset, open_dataset
    from segaug.data.formats.manifest import write_manifest
    from segaug.data.visualize import save_contact_sheet

    dataset = open_dataset(config.data)
    outputs = {"--json": json_file, "--sheet": sheet, "--manifest": manifest}
    _guard({option: path for option, path in outputs.items() if path}, dataset)
    console.print("\n".join(dataset.notes))
    if manifest:
        whole = config.data.model_copy(update={"labelled_share": 1})
        write_manifest(manifest, (open_dataset(whole) if dataset.unlabelled else dataset).parts)
        console.print(f"Manifest: {manifest}")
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


def _guard(outputs: dict[str, Path], dataset: Dataset) -> None:
    if len({os.path.realpath(path) for path in outputs.values()}) < len(outputs):
        raise UserError(f"{' and '.join(outputs)} name one file. Give each its own.")
    for option, path in outputs.items():
        # A sheet or a manifest that exists may have been edited.
        is_own = json_with("pixels", "problems") if option == "--json" else lambda _: False
        guard_outputs([path], option, is_own, dataset.files)


def _pixel_table(classes: ClassMap, survey: Survey) -> Table:
    from segaug.data.values import spell_all

    numbers = (Column(name, justify="right", no_wrap=True) for name in ("pixels", "share"))
    table = Table(Column("class", overflow="fold"), "values", *numbers, box=None)
    rows = [*classes.values.items(), ("(ignored)", classes.ignore)]
    counts = [*survey.pixels.tolist(), survey.ignored]
    total = max(1, sum(counts))
    for (name, values), count in zip(rows, counts, strict=True):
        table.add_row(name, spell_all(values), f"{count:,}", f"{count / total:.2%}")
    return table
