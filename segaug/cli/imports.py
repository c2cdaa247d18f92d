"""Starting quickly."""

import atexit
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from segaug.inference import Predictor


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Hide from the garbage collector the objects that importing torch and smp makes.

    They live until the end, and searching them again and again doubles a short command's time.
    """
    atexit.register(_silence_teardown)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _silence_teardown() -> None:
    """Triton would list the hidden objects as leaks. Freeing them would take another second."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def load_run(run: Path, overrides: list[str], device: str = "auto") -> Predictor:
    with heavy_imports():
        from segaug.inference import load
    return load(run, device, overrides)
