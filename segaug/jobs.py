"""The work of the commands from start to end, with its printing. Both interfaces call these."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import nn

from segaug import training
from segaug.config import Config
from segaug.data import Dataset, Sample
from segaug.data.in_memory import TorchData
from segaug.errors import UserError
from segaug.evaluation import Scores, evaluate_model
from segaug.evaluation.paired import paired_difference
from segaug.evaluation.review import find_disputes, summarise_review
from segaug.formatting import some
from segaug.inference import Predictor
from segaug.outputs import guard_outputs
from segaug.run import Run
from segaug.terminal.console import progress, say
from segaug.terminal.differences import print_paired
from segaug.terminal.progress import Display
from segaug.terminal.tables import print_disputes, print_scores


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


def evaluate_run(predictor: Predictor, dataset: Dataset, split: str) -> dict[str, Any]:
    metrics = _score(predictor, dataset, split).to_json()
    say("\n".join([*dataset.notes, ""]))
    print_scores(metrics, predictor.config.weights)
    return metrics


def compare_runs(predictors: Sequence[Predictor], dataset: Dataset, split: str) -> dict[str, Any]:
    """The second of two loaded runs against the first."""
    runs = [str(it.run.folder) for it in predictors if it.run]
    names = [it.classes.names for it in predictors]
    if names[0] != names[1]:
        raise UserError(
            f"{runs[0]} has the classes {some(names[0], 8)}, and {runs[1]} has "
            f"{some(names[1], 8)}. Train both with the same data.classes to compare them."
        )
    scores = []
    for predictor in predictors:
        own = copy.copy(dataset)
        own.bands = predictor.bands  # Each run has measured ranges of its own.
        scores.append(_score(predictor, own, split))
    result = {"runs": runs} | paired_difference(*scores)
    say("\n".join([*dataset.notes, ""]))
    print_paired(result)
    return result


def review_run(
    predictor: Predictor, dataset: Dataset, samples: Sequence[Sample], out: Path | None, count: int
) -> dict[str, Any]:
    """Rank the samples' masks, and draw the first `count` on the page `out`."""
    from segaug.report.review import ReviewPage, is_review

    assert predictor.run is not None
    out = out or predictor.run.folder / "review.html"
    if out.suffix.lower() != ".html":
        raise UserError(f"{out} is not a page's name. Give --out one such as review.html.")
    guard_outputs([out], "--out", is_review, dataset.files)
    page, entries = ReviewPage(dataset, count), []
    with progress("Reviewing", len(samples)) as advance:
        for dispute in find_disputes(predictor, dataset, samples):
            page.add(dispute)
            entries.append(dispute.entry)
            advance()
    page.write(out, predictor.run.folder.resolve().name)
    result = summarise_review(entries)
    say("\n".join([*dataset.notes, ""]))
    print_disputes(result["disputes"], count)
    say(f"Review: {out}")
    return result


def _score(predictor: Predictor, dataset: Dataset, split: str) -> Scores:
    with progress("Evaluating", len(dataset.split(split))) as advance:
        return evaluate_model(predictor, dataset, split, advance)
