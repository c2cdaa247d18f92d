"""A run's folder: where its files are, and which format they have."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from segaug.config import Config, load_config
from segaug.errors import UserError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def config_file(self) -> Path:
        return self.folder / "config.yaml"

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
