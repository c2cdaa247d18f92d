"""A run's folder: where its files are, and which format they have."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from segaug.config import Config, load_config
from segaug.errors import UserError

FORMAT_VERSION = 1
HEADER = "# A segaug run, format version"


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
        return self.folder / "model.safetensors"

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
        results = self.weights_file, self.metrics_file, self.report_file, self.pictures_file
        return [self.config_file, self.data_file, self.log_file, *results, *self.checkpoint_files]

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
        return any(path.is_file() and path.stat().st_size for path in traces)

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
        return load_config(self.config_file, [f"out={self.folder}", *overrides])


def check_format(version: int | str | None, path: Path) -> None:
    if str(version) != str(FORMAT_VERSION):
        raise UserError(
            f"{path} has format version {version}, and this segaug reads {FORMAT_VERSION}. "
            "Upgrade segaug, or give a file that it wrote."
        )
