"""Training and evaluating from start to end, with their printing. Both interfaces call these."""

import os
from collections.abc import Sequence
from typing import Any

from torch import nn

from segaug import training
from segaug.config import Config
from segaug.data import Dataset
from segaug.data.in_memory import TorchData
from segaug.evaluation import evaluate_model
from segaug.inference import load
from segaug.run import Run
from segaug.terminal.console import progress, say
from segaug.terminal.progress import Display
from segaug.terminal.tables import print_scores


def is_main_rank() -> bool:
    return int(os.environ.get("RANK", 0)) == 0


def train_and_report(
    config: Config,
    module: nn.Module | None = None,
    tensors: TorchData | None = None,
    started: float | None = None,
) -> None:
    with Display() as display:
        metrics = training.train(config, display, module, tensors, started)
    if not is_main_rank():
        return
    run = Run(config.out)
    print_scores(metrics, run.config().eval.weights)
    if not run.report_file.exists():
        from segaug.report import write_report

        write_report(run, module, tensors)
    say(f"Report: {run.report_file}\nPictures: {run.pictures_file}")


def evaluate_run(
    run: Run,
    dataset: Dataset,
    split: str,
    overrides: Sequence[str],
    module: nn.Module | None = None,
) -> dict[str, Any]:
    predictor = load(run.folder, overrides=overrides, model=module)
    with progress("Evaluating", len(dataset.split(split))) as advance:
        scores = evaluate_model(predictor, dataset, split, advance)
    metrics = scores.to_json()
    say("\n".join([*dataset.notes, ""]))
    print_scores(metrics, predictor.config.weights)
    return metrics
