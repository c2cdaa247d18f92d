"""A finished run's `report.html`."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from matplotlib.colors import to_hex
from torch import nn

from segaug.config import Config
from segaug.data import ClassMap, colorize, reopen_dataset
from segaug.data.in_memory import TorchData
from segaug.errors import UserError
from segaug.formatting import what_was_resampled
from segaug.inference import Predictor, load
from segaug.report.curves import draw_curves
from segaug.report.drawing import image_uri
from segaug.report.gallery import Gallery, legend_of, panels, plot_predictions, shrink
from segaug.report.heatmaps import confusion_heatmap
from segaug.report.html import write_page
from segaug.report.training import first_batch, shift_heatmap
from segaug.run import Run

MOST_BARS = 200
MOST_CROPS = 8
HEADLINES = {
    "miou": "mIoU",
    "mdice": "mean Dice",
    "pixel_accuracy": "pixel accuracy",
    "category_miou": "category mIoU",
    "iiou": "instance IoU",
}


def write_report(
    run: Run, module: nn.Module | None = None, tensors: TorchData | None = None
) -> None:
    """Write `report.html` and `predictions.png` into a finished run's folder.

    If the data or the checkpoint is gone, the page says so in place of what needs it. `module` and
    `tensors` are the user's own, if the run was trained with such.
    """
    config = run.config()
    if (metrics := run.metrics()) is None:
        raise UserError(f"{run.folder} has not finished. Repeat its command to resume it.")
    log = run.log()
    predictor = load(run.folder, config.device, model=module)
    classes, confusion = predictor.classes, metrics["confusion"]
    content = {
        "title": run.folder.resolve().name,
        "config": config,
        "network": f"{config.model.arch} on {config.model.encoder}"
        if module is None
        else type(module).__name__,
        "headlines": {name: metrics[key] for key, name in HEADLINES.items() if key in metrics},
        "duration": timedelta(seconds=round(log[-1]["seconds"])) if log else None,
        "metrics": metrics,
        "resampled": metrics.get("miou_interval")
        and what_was_resampled(len(metrics["images"]), metrics["groups"]),
        "curves": draw_curves(log),
        "iou": _bars(metrics["iou"], classes),
        "confusion": confusion and confusion_heatmap(confusion, classes.names),
        "settings": config.model_dump(exclude={"out": True, "data": {"classes"}}),
        "pictures": _or_problem(_pictures, run, config, predictor, tensors, metrics),
        "shifts": config.isda.is_on and _or_problem(shift_heatmap, run, config, predictor),
    }
    write_page(run.report_file, "report.html", content)


def _or_problem(build: Callable[..., Any], *arguments: Any) -> Any:
    """A part of the page, or the text that says why there is none."""
    try:
        return build(*arguments)
    except UserError as error:
        return str(error)


def _bars(iou: dict[str, float | None], classes: ClassMap) -> dict[str, Any]:
    colors = dict(zip(classes.names, classes.colors / 255, strict=True))
    scored = {name: value for name, value in iou.items() if value is not None}
    names = sorted(scored, key=scored.__getitem__, reverse=True)
    del names[MOST_BARS // 2 : max(len(names) - MOST_BARS // 2, 0)]
    return {
        "bars": [(name, to_hex(colors[name]), scored[name]) for name in names],
        "total": len(scored),
        "absent": [name for name in iou if name not in scored],
    }


def _pictures(
    run: Run,
    config: Config,
    predictor: Predictor,
    tensors: TorchData | None,
    metrics: dict[str, Any],
) -> dict[str, Any]:
    dataset = tensors.open(config.data) if tensors else reopen_dataset(run, config.data)
    classes = predictor.classes
    gallery = Gallery(predictor, dataset, metrics)
    best, worst = gallery.best_and_worst()
    if not best:
        raise UserError("The validation images are no longer those that the run was scored on.")
    plot_predictions(best[:2] + worst[:1], metrics["images"], classes, run.pictures_file)
    images, labels = (
        [shrink(crop, 256) for crop in part[:MOST_CROPS]]
        for part in first_batch(config, dataset, predictor.device)
    )
    shown = [part for view in best + worst for part in (view.truth, view.prediction)]
    return {
        "ends": {
            end: [(view, panels(view, classes, view.errors(classes))) for view in views]
            for end, views in (("Worst", worst), ("Best", best))
        },
        "failures": [
            (
                classes.names[label],
                view,
                entry,
                image_uri(view.image, photograph=True),
                image_uri(view.errors(classes, label), photograph=True),
            )
            for label, view, entry in gallery.failures()
        ],
        "legend": legend_of(shown, classes),
        "batch": [
            (image_uri(image, photograph=True), image_uri(colorize(mask, classes)))
            for image, mask in zip(images, labels, strict=True)
        ],
        "batch_legend": legend_of(labels, classes),
    }
