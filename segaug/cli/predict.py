"""The commands that use a trained run, or score what one has predicted."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from segaug.cli.arguments import JsonFile, RunFolder, Settings
from segaug.cli.imports import heavy_imports, load_run
from segaug.config import load_config
from segaug.config.model import Format
from segaug.errors import UserError
from segaug.files import write_json
from segaug.formatting import counted
from segaug.outputs import guard_outputs, json_with
from segaug.run import Run
from segaug.terminal.console import progress, say
from segaug.terminal.tables import print_scores

if TYPE_CHECKING:
    from segaug.data import Dataset


def evaluate(run: RunFolder, settings: Settings = None, json_file: JsonFile = None) -> None:
    """Score a run on its validation set, or on other data."""
    overrides = settings or []
    Run(run).config(overrides)
    with heavy_imports():
        from segaug.evaluation import data_for_run
        from segaug.jobs import evaluate_run

    dataset, split = data_for_run(Run(run), overrides)
    _guard_json(json_file, dataset, Run(run).files)
    metrics = evaluate_run(load_run(run, overrides), dataset, split)
    if json_file:
        write_json(json_file, metrics)


def predict(
    run: RunFolder,
    images: Annotated[
        Path, typer.Argument(metavar="IMAGES", help="An image, a folder of them, or a video.")
    ],
    out: Annotated[
        Path, typer.Option(help="The folder to write to; or a CSV, JSON or MP4 file, by format.")
    ],
    settings: Settings = None,
    form: Annotated[
        Format,
        typer.Option(
            "--format",
            help="index: the values of your masks (for Cityscapes, train ids). labelids: what the "
            "Cityscapes server takes. color, overlay: pictures. coco: one results file. "
            "tiff: as index, with the georeferencing of a GeoTIFF. areas: one CSV file, with each "
            "class's pixel count in each image.",
        ),
    ] = Format.INDEX,
) -> None:
    """Label images: one PNG for each, with its stem and size, or one file for all."""
    config = Run(run).config(settings or [])
    from segaug.inference.saving import PredictionJob
    from segaug.inference.video import VideoJob, is_video

    job = (
        VideoJob(images, out, form, config.data)
        if is_video(images)
        else PredictionJob(images, out, form, config.data)
    )
    predictor = load_run(run, settings or [])
    with progress("Predicting", len(job.samples)) as advance:
        job.run(predictor, advance)
    written = counted(len(job.samples), "prediction")
    say(f"Wrote {written} of the {config.eval.weights} weights to {job.out}")


def score(
    predictions: Annotated[
        Path,
        typer.Argument(metavar="PREDICTIONS", help="A folder of masks, or a COCO results file."),
    ],
    settings: Settings = None,
    json_file: JsonFile = None,
    train_ids: Annotated[
        bool,
        typer.Option("--train-ids", help="The masks hold class indices, not the data's values."),
    ] = False,
) -> None:
    """Score saved predictions from any tool (label ids, for Cityscapes)."""
    config = load_config(None, settings or [])
    with heavy_imports():
        from segaug.evaluation import predictions_for_data

    saved = predictions_for_data(predictions, config.data, train_ids)
    dataset = saved.truth.dataset
    _guard_json(json_file, dataset, [predictions])
    with progress("Scoring", len(saved.truth.samples)) as advance:
        scores = saved.score(advance)
    say("\n".join([*dataset.notes, ""]))
    print_scores(metrics := scores.to_json())
    if json_file:
        write_json(json_file, metrics)


def export(
    run: RunFolder,
    out: Annotated[Path, typer.Option(help="The ONNX file to write.")],
    settings: Settings = None,
) -> None:
    """Write a run's model as ONNX, with its preprocessing and a free image size."""
    Run(run).config(settings or [])
    if out.suffix.lower() != ".onnx":
        raise UserError(f"{out} is not an ONNX file's name. Give --out one such as model.onnx.")
    with heavy_imports():
        from segaug.inference.export import export_onnx, is_export

    guard_outputs([out], "--out", is_export, Run(run).files)
    predictor = load_run(run, settings or [], "cpu")
    for note in export_onnx(predictor, out):
        say(note)
    bands = predictor.bands
    takes = f"float32 (N, {bands.count}, H, W)" if bands.ranges else "uint8 RGB (N, 3, H, W)"
    say(f"Wrote the {predictor.config.weights} weights to {out}: {takes} to logits and labels.")


def _guard_json(json_file: Path | None, dataset: Dataset, others: Iterable[Path]) -> None:
    if json_file:
        is_scores = json_with("miou", "iou", "images", "pixel_accuracy")
        guard_outputs([json_file], "--json", is_scores, chain(dataset.files, others))
