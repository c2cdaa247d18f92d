"""The look of all plots, and pictures as text that a page can hold."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from PIL import Image

from segaug.files import atomic_write

INK, GREY = "#1c2330", "#7d8695"
BLUE, GREEN, RED, PURPLE = "#2563c9", "#17875b", "#d6403a", "#7a4cc2"
LONGEST_LABEL = 40

_STYLE = {
    "text.parse_math": False,  # A class may be called `$x_1$`.
    "text.usetex": False,
    "font.size": 9,
    "text.color": INK,
    "axes.edgecolor": "#c9ced6",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.axisbelow": True,
    "grid.color": "#e8ebf0",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "svg.hashsalt": "segaug",  # The same run then gives the same bytes.
}


@contextmanager
def figure(size: tuple[float, float], texts: Iterable[str] = ()) -> Iterator[Figure]:
    """A figure of (width, height) inches that can show `texts`. Save it inside the block."""
    style: dict[Any, Any] = _STYLE | {"font.family": _families_for("".join(texts))}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        # Where no font has a character, a placeholder is the best there is.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure(size, layout="constrained")


def shortened(label: str) -> str:
    return label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 1] + "…"


def save_png(plot: Figure, path: Path, dpi: int = 130) -> None:
    with atomic_write(path) as file:
        plot.savefig(file, format="png", dpi=dpi)


def svg_uri(plot: Figure) -> str:
    content = io.BytesIO()
    plot.savefig(content, format="svg", metadata={"Date": None}, transparent=True)
    return _uri("svg+xml", content)


def image_uri(pixels: np.ndarray, photograph: bool = False) -> str:
    """RGB (H, W, 3) uint8 as a JPEG if it is a photograph, or else as a PNG."""
    content, kind = io.BytesIO(), "jpeg" if photograph else "png"
    Image.fromarray(pixels).save(content, kind, quality=88, subsampling=0)
    return _uri(kind, content)


def _uri(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getbuffer()).decode()}"


def _families_for(text: str) -> list[str]:
    """matplotlib's own font, then installed fonts for the characters that it lacks."""
    families = ["DejaVu Sans"]
    missing = _lacking(
        FT2Font(font_manager.findfont(families[0])), set(filter(str.isprintable, text))
    )
    # Not matplotlib's list of fonts, which never learns of those installed after its first use.
    paths = font_manager.findSystemFonts() if missing else []
    for path in sorted(paths, key=lambda path: ("Bold" in path, "Sans" not in path, path)):
        with suppress(OSError, RuntimeError):  # Damaged, or only bitmaps.
            font = FT2Font(path)
            if (rest := _lacking(font, missing)) != missing:
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                if not (missing := rest):
                    break
    return families


def _lacking(font: FT2Font, characters: set[str]) -> set[str]:
    return {character for character in characters if not font.get_char_index(ord(character))}
