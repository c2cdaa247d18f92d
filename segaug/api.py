"""The commands `train`, `evaluate`, `compare` and `review`, from Python."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from segaug.config import load_config
from segaug.config.model import CUSTOM
from segaug.data.in_memory import TorchData
from segaug.errors import UserError
from segaug.evaluation import data_for_review, data_for_run
from segaug.inference import Predictor, load
from segaug.jobs import compare_runs, evaluate_run, review_run, train_and_report
from segaug.models.custom import CustomSegmenter
from segaug.run import Run

PathLike = str | os.PathLike[str]


def train(
    config: PathLike | None = None, *, data: Any = None, model: Any = None, **settings: Any
) -> Predictor:
    """Train, or resume, the run in `out`, and write its report.

    Args:
        config: A recipe's name, or a YAML file.
        data: A folder or a manifest; or torch Datasets of (image, mask), as `(train, val)`; or a
            dict of `data` settings, which may hold such Datasets as `train` and `val`.
        model: Your own module, from normalised images (N, K, H, W) to logits (N, C, h, w), which
            is trained in place; or a dict of `model` settings, which may hold it as `module`.
        settings: `out`, `seed`, `device`, and each other section as a dict: `train={"steps": 500}`.

    Returns:
        What `segaug.load` gives for the run. Its `metrics` are the validation scores.
    """
    data_settings, tensors = _split_data(data, alone="train")
    model_settings, module = _split_model(model)
    if module is not None:
        model_settings = {"arch": CUSTOM, "encoder": CUSTOM} | model_settings
    words = _as_words(settings | {"data": data_settings, "model": model_settings})
    resolved = load_config(None if config is None else os.fspath(config), words)
    train_and_report(resolved, module, tensors)
    return load(resolved.out, Run(resolved.out).config().device, model=module)


def evaluate(
    run: PathLike | Predictor, *, data: Any = None, model: Any = None, **settings: Any
) -> dict[str, Any]:
    """Score a run on its validation images, or on other `data`. Returns what `--json` writes.

    `run` is a folder, or what `train` or `load` returned. The rest is as in `train`.
    """
    request = _request(run, data, model, settings)
    dataset, split = data_for_run(request.run, request.words, request.tensors)
    return evaluate_run(request.load(), dataset, split)


def compare(
    baseline: PathLike | Predictor,
    other: PathLike | Predictor,
    *,
    data: Any = None,
    **settings: Any,
) -> dict[str, Any]:
    """Score two runs on the same images, as `evaluate` would. Returns what `--json` writes."""
    first, second = (_request(run, data, None, settings) for run in (baseline, other))
    dataset, split = data_for_run(first.run, first.words, first.tensors, rival=second.run)
    return compare_runs([first.load(), second.load()], dataset, split)


def review(
    run: PathLike | Predictor,
    *,
    data: Any = None,
    model: Any = None,
    out: PathLike | None = None,
    count: int = 20,
    **settings: Any,
) -> dict[str, Any]:
    """Rank a run's masks by how surely its model disputes them. Returns what `--json` writes.

    The first `count` are drawn on the page `out`, by default `review.html` in the run's folder.
    """
    if count < 1:
        raise UserError(f"count= is how many images to show. Give 1 or more, not {count}.")
    request = _request(run, data, model, settings)
    dataset, samples = data_for_review(request.run, request.words, request.tensors)
    return review_run(request.load(), dataset, samples, Path(out) if out else None, count)


class _Request(NamedTuple):
    """A finished run, and how to use it."""

    run: Run
    words: list[str]
    module: nn.Module | None
    tensors: TorchData | None

    def load(self) -> Predictor:
        return load(self.run.folder, overrides=self.words, model=self.module)


def _request(
    run: PathLike | Predictor, data: Any, model: Any, settings: dict[str, Any]
) -> _Request:
    model_settings, module = _split_model(model)
    if isinstance(run, Predictor):
        if isinstance(run.model, CustomSegmenter) and module is None:
            module = run.model.encoder
        assert run.run is not None
        own = run.config.model_dump() | (settings.get("eval") or {})
        run, settings = run.run.folder, settings | {"eval": own}
    data_settings, tensors = _split_data(data, alone="val")
    words = _as_words(settings | {"data": data_settings, "model": model_settings})
    return _Request(Run(Path(run).expanduser()), words, module, tensors)


def _split_data(data: Any, alone: str) -> tuple[dict[str, Any], TorchData | None]:
    """The settings among `data`, and its Datasets. One that comes alone is the split `alone`."""
    if data is None:
        return {}, None
    if isinstance(data, str | os.PathLike):
        return {"manifest" if Path(data).suffix.lower() == ".csv" else "root": data}, None
    if isinstance(data, tuple | list) and len(data) == 2 and not isinstance(data[0], tuple | dict):
        data = {"train": data[0], "val": data[1]}
    settings = dict(data) if isinstance(data, Mapping) else {alone: data}
    splits = {split: settings.pop(split) for split in ("train", "val") if split in settings}
    return settings, TorchData(splits) if splits else None


def _split_model(model: Any) -> tuple[dict[str, Any], nn.Module | None]:
    if isinstance(model, nn.Module):
        return {}, model
    if not isinstance(model, Mapping | None):
        raise UserError(
            f'model= takes an nn.Module or settings such as {{"arch": "unet"}}, not {model!r:.60}.'
        )
    settings = dict(model or {})
    return settings, settings.pop("module", None)


def _as_words(settings: Mapping[str, Any], prefix: str = "") -> list[str]:
    """`key=value` words, so that both interfaces read their settings in one way."""
    words = []
    for key, value in settings.items():
        if isinstance(value, Mapping) and not prefix:
            words += _as_words(value, f"{key}.")
        elif isinstance(value, Mapping | list | tuple):
            try:
                words.append(f"{prefix}{key}={json.dumps(value, ensure_ascii=False)}")
            except TypeError as error:
                raise UserError(f"{prefix}{key} takes only names and numbers: {error}.") from None
        elif value is not None or prefix:
            words.append(f"{prefix}{key}={value}")
    return words
