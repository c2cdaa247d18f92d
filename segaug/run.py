"""A run's folder: where its files are, and which format they have."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from segaug.config import Config, to_yaml
from segaug.config.reading import build_config, read_yaml
from segaug.errors import UserError
from segaug.files import atomic_write

FORMAT_VERSION = 2
HEADER = "# A segaug run, format version"
# A run stores every setting of its day. Of those added since, these keep it as it was trained.
BEFORE_THEY_EXISTED = {"train.decay_norms": True, "data.size": None, "isda.update_every": 1}


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def config_file(self) -> Path:
        return self.folder / "config.yaml"

    @property
    def data_file(self) -> Path:
        """The samples that the run trained and validated on, with their fingerprints."""
        return self.folder / "data.json"

    @property
    def weights_file(self) -> Path:
        """The weights after the last step."""
        return self.folder / "model.safetensors"

    @property
    def best_weights_file(self) -> Path:
        """The weights that had the highest validation mIoU."""
        return self.folder / "best.safetensors"

    @property
    def pseudo_labels_file(self) -> Path:
        """What `semi.teacher` made of the unlabelled images."""
        return self.folder / "pseudo-labels.zip"

    @property
    def log_file(self) -> Path:
        return self.folder / "log.jsonl"

    @property
    def metrics_file(self) -> Path:
        return self.folder / "metrics.json"

    @property
    def report_file(self) -> Path:
        return self.folder / "report.html"

    @property
    def pictures_file(self) -> Path:
        return self.folder / "predictions.png"

    @property
    def checkpoint_files(self) -> tuple[Path, Path]:
        """The newest checkpoint, and the one before it."""
        return self.folder / "checkpoint.pt", self.folder / "checkpoint.previous.pt"

    @property
    def files(self) -> list[Path]:
        records = self.config_file, self.data_file, self.log_file, self.metrics_file
        weights = self.weights_file, self.best_weights_file, *self.checkpoint_files
        return [*records, *weights, self.pseudo_labels_file, self.report_file, self.pictures_file]

    @property
    def exists(self) -> bool:
        """Whether segaug has made this folder a run's."""
        if not self.config_file.is_file():
            return False
        with self.config_file.open("rb") as file:
            return file.read(len(HEADER)) == HEADER.encode()

    @property
    def has_progress(self) -> bool:
        """Whether any step was taken. Only a second checkpoint pushes aside that of step 0."""
        traces = self.log_file, self.weights_file, self.metrics_file, self.checkpoint_files[1]
        return self.exists and any(path.is_file() and path.stat().st_size for path in traces)

    def weights(self, which: str) -> Path:
        """The file of the `last` or the `best` weights."""
        if which == "best" and self.weights_file.exists() and not self.best_weights_file.exists():
            raise UserError(f"{self.folder} has kept no best weights. Set eval.weights=last.")
        return self.best_weights_file if which == "best" else self.weights_file

    def metrics(self) -> dict[str, Any] | None:
        """The final validation scores, or None until the run has finished."""
        return json.loads(self.metrics_file.read_bytes()) if self.metrics_file.is_file() else None

    def log(self) -> list[dict[str, Any]]:
        """Each step's `step`, `seconds`, `lr` and `loss`, and maybe its `strength` and `miou`."""
        entries = []
        # A crash may have cut the last line short.
        with suppress(FileNotFoundError, ValueError), self.log_file.open("rb") as lines:
            for line in lines:
                entries.append(json.loads(line))
        return entries

    def config(self, overrides: Sequence[str] = ()) -> Config:
        """The settings that the run was trained with, classes included."""
        if not self.config_file.is_file():
            raise UserError(
                f"{self.folder} is not a run: it has no config.yaml. "
                "Give the folder that `segaug train` wrote (its `out`)."
            )
        with self.config_file.open("rb") as file:
            first_line = file.readline(100).decode(errors="replace")
        if first_line.startswith(HEADER):
            check_format(first_line.removeprefix(HEADER).strip(), self.config_file)
        stored = BEFORE_THEY_EXISTED | read_yaml(self.config_file)
        return build_config(stored, [f"out={self.folder}", *overrides], self.config_file)

    def save_config(self, config: Config) -> None:
        with atomic_write(self.config_file) as file:
            file.write(f"{HEADER} {FORMAT_VERSION}\n{to_yaml(config)}".encode())


def check_format(version: int | str | None, path: Path) -> None:
    if str(version) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise UserError(
            f"{path} has format version {version}, and this segaug reads 1 to {FORMAT_VERSION}. "
            "Upgrade segaug, or give a file that it wrote."
        )
