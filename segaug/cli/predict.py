"""The commands that use a trained run, or score what one has predicted."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from segaug.cli.console import JsonFile, RunFolder, Settings, console, progress
from segaug.cli.imports import heavy_imports
from segaug.cli.tables import print_scores
from segaug.config import load_config
from segaug.config.model import Format
from segaug.errors import UserError
from segaug.files import write_json
from segaug.formatting import counted
from segaug.run import Run

if TYPE_CHECKING:
    from segaug.inference import Predictor


def evaluate(run: RunFolder, settings: Settings = None, json_file: JsonFile = None) -> None:
    """Score a run on its validation set, or on other data."""
    overrides = settings or []
    Run(run).config(overrides)
    from segaug.evaluation import data_for_run, evaluate_model

    dataset, split = data_for_run(Run(run), overrides)
    predictor = _load(run, overrides)
    with progress("Evaluating", len(dataset.split(split))) as advance:
        scores = evaluate_model(predictor, dataset, split, advance)
    _report(scores.to_json(), dataset.notes, json_file)


def predict(
    run: RunFolder,
    images: Annotated[Path, typer.Argument(metavar="IMAGES", help="An image, or a folder.")],
    out: Annotated[Path, typer.Option(help="The folder to write to.")],
    settings: Settings = None,
    form: Annotated[
        Format,
        typer.Option(
            "--format",
            help="index: the values of your masks (for Cityscapes, train ids). labelids: what the "
            "Cityscapes server takes. color, overlay: pictures. coco: one results file.",
        ),
    ] = Format.INDEX,
) -> None:
    """Label images: one PNG for each, with its stem and size, or one COCO results file."""
    config = Run(run).config(settings or [])
    from segaug.inference.saving import PredictionJob

    job = PredictionJob(images, out, form, config.data)
    predictor, count = _load(run, settings or []), len(job.samples)
    with progress("Predicting", count) as advance:
        job.run(predictor, advance)
    console.print(f"Wrote {counted(count, 'prediction')} to {job.out}")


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
    from segaug.evaluation import data_for_predictions, score_predictions

    dataset, split = data_for_predictions(predictions, config.data)
    with progress("Scoring", len(dataset.split(split))) as advance:
        scores = score_predictions(predictions, dataset, split, train_ids, advance)
    _report(scores.to_json(), dataset.notes, json_file)


def export(
    run: RunFolder,
    out: Annotated[Path, typer.Option(help="The ONNX file to write.")],
    settings: Settings = None,
) -> None:
    """Write a run's model as ONNX, with its preprocessing and a free image size."""
    Run(run).config(settings or [])
    if out.suffix.lower() != ".onnx":
        raise UserError(f"{out} is not an ONNX file's name. Give --out one such as model.onnx.")
    predictor = _load(run, settings or [], "cpu")
    from segaug.inference.export import export_onnx

    for note in export_onnx(predictor, out):
        console.print(note)
    console.print(f"Wrote {out}: uint8 RGB images (N, 3, H, W) to logits and labels.")


def _load(run: Path, overrides: list[str], device: str = "auto") -> "Predictor":
    with heavy_imports():
        from segaug.inference import load
    return load(run, device, overrides)


def _report(metrics: dict[str, Any], notes: list[str], json_file: Path | None) -> None:
    console.print(*notes, "", sep="\n")
    print_scores(metrics)
    if json_file:
        write_json(json_file, metrics)
