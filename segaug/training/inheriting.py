"""The settings that come from an earlier run: the one that resumes, or that `model.init` names."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from pathlib import Path
from typing import Any

from segaug.config import Config, DataConfig, override
from segaug.config.data import PLACES
from segaug.config.reading import all_keys, given_settings
from segaug.data import Dataset, open_dataset
from segaug.errors import UserError
from segaug.run import Run

Opener = Callable[[DataConfig], Dataset]

EVAL_KEYS = [key for key in all_keys() if key.startswith("eval.")]
# These say how a run is carried out, not what it learns. The data is held to its contents.
FREE_KEYS = {
    "out",
    "device",
    "data.cache",
    "data.split",
    "data.unlabelled",
    *(f"data.{place}" for place in PLACES),
    "train.workers",
    "train.compile",
    "train.accumulate",
    "train.precision",
    "train.checkpoint_every",
    "train.validate_every",
    *EVAL_KEYS,
}
# A run stores these as they were understood: a class file, say, as its table.
RESOLVED_KEYS = [
    f"data.{name}" for name in ("classes", "ignore", "threshold", "bands", "nodata", "dtype")
]
ARCHITECTURE_KEYS = ["model.arch", "model.encoder", "model.options", "model.align_corners"]


def with_inherited_settings(config: Config, open_data: Opener = open_dataset) -> Config:
    """Fill in what `config` leaves to the defaults, and refuse what cannot change."""
    if (run := Run(config.out)).has_progress:
        return _resumed(run, config, open_data)
    return _initialised(config, config.model.init) if config.model.init else config


def initial_weights(init: Path) -> tuple[Run, Path]:
    """The run that `model.init` names, and its weights."""
    run = Run(init.parent if init.suffix == ".safetensors" else init)
    if not run.config_file.is_file():
        raise UserError(
            f"model.init: {run.folder} is not a run. Give the folder that `segaug train` wrote. "
            "An encoder's own weights go into model.encoder_weights."
        )
    return run, run.weights(run.config().eval.weights) if run.folder == init else init


def _resumed(run: Run, given: Config, open_data: Opener) -> Config:
    stored, settings = run.config(), given_settings(given)
    reading = {key: settings.pop(key) for key in RESOLVED_KEYS if key in settings}
    config = override(stored, settings=settings)
    fixed = [key for key in all_keys() if key not in FREE_KEYS]
    if config.train.steps > stored.train.steps:
        fixed.remove("train.steps")
    elif run.metrics_file.exists() and (scoring := _differences(stored, config, EVAL_KEYS)):
        raise UserError(
            "\n".join([f"{run.folder} has finished, and was scored otherwise:", *scoring])
            + "\nGive these to `segaug evaluate`, or choose another out."
        )
    differences = _differences(stored, config, fixed) or _other_reading(config, reading, open_data)
    if differences:
        raise UserError(
            "\n".join([f"{run.folder} holds a run with other settings:", *differences])
            + "\nLeave these out to resume, or choose another out for a new run."
        )
    return config


def _other_reading(config: Config, reading: dict[str, Any], open_data: Opener) -> list[str]:
    """How the classes and bands that `reading` asks for differ from those of the run."""
    if not _differences(config, override(config, settings=reading), reading):
        return []
    asked = override(config, settings={"data.classes": None} | reading)
    understood = asked.model_copy(update={"data": open_data(asked.data).config})
    return _differences(config, understood, reading)


def _initialised(given: Config, init: Path) -> Config:
    run, _ = initial_weights(init)
    source = run.config()
    inherited = {key: attrgetter(key)(source) for key in (*ARCHITECTURE_KEYS, "data.size")}
    config = override(Config(), settings=inherited | given_settings(given))
    # Options such as dropout may change; the weights' shapes tell whether they fit.
    if differences := _differences(source, config, ["model.arch", "model.encoder"]):
        raise UserError(
            "\n".join([f"model.init={init} brings its own architecture:", *differences])
            + "\nLeave these out, or leave out model.init."
        )
    return config


def _differences(before: Config, after: Config, keys: Iterable[str]) -> list[str]:
    values = ((key, attrgetter(key)(before), attrgetter(key)(after)) for key in keys)
    return [
        f"  {key} was {old!s:.200} and is now {new!s:.200}"
        for key, old, new in values
        # The order of the classes counts, which comparing two tables would miss.
        if old != new or (key == "data.classes" and list(old) != list(new))
    ]
