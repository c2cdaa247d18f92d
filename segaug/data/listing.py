"""Listing a folder's files, without the litter that operating systems and tools leave."""

import os
import unicodedata
from pathlib import Path

from segaug.errors import UserError
from segaug.run import Run

PICTURE_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm"}
)
_LITTER_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__"})
_COMPARISON = {"comparison.json", "comparison.png"}


def list_files(folder: Path) -> list[Path]:
    """Every visible file under `folder`, sorted. Links are followed."""
    if not folder.is_dir():
        state = "is not a folder" if folder.exists() else "does not exist"
        raise UserError(f"{folder} {state}. Give the folder that holds the data.")
    return _walk(folder, above=frozenset())


def list_images(folder: Path) -> list[Path]:
    """Every picture under `folder`, sorted."""
    return pictures_among(list_files(folder))


def pictures_among(files: list[Path]) -> list[Path]:
    endings = tuple(PICTURE_SUFFIXES)
    return [path for path in files if path.name.lower().endswith(endings)]


def _walk(folder: Path, above: frozenset[Path]) -> list[Path]:
    real = folder.resolve()
    if real in above:  # A link back to a parent would never end.
        return []
    with os.scandir(folder) as scan:
        entries = sorted(scan, key=lambda entry: entry.name)
    files, skipped = [], _LITTER_FOLDERS | _results_in(folder, {entry.name for entry in entries})
    for entry in entries:
        if entry.name.startswith(".") or entry.name in skipped:
            continue
        path = folder / entry.name
        files += _walk(path, above | {real}) if entry.is_dir() else [path]
    return files


def _results_in(folder: Path, names: set[str]) -> set[str]:
    """What training wrote here: a run or a comparison may lie among its own data."""
    run = Run(folder)
    own = (
        {path.name for path in run.files} if run.config_file.name in names and run.exists else set()
    )
    return own | (_COMPARISON if names >= _COMPARISON else set())


def comparable(name: str) -> str:
    """macOS and Windows spell accents differently, and neither minds case."""
    return unicodedata.normalize("NFC", name).lower()


def stamp(path: Path) -> str:
    """Text that changes whenever the file does."""
    try:
        status = path.stat()
    except OSError, ValueError:
        return f"{path} missing"
    # The change time catches a copy that kept the old modification time.
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
