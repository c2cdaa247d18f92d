"""The raw values of masks, numbers and colours alike: counting them and naming them."""

from collections.abc import Iterable
from functools import cache

import cv2
import numpy as np

from segaug.config.data import RawValue
from segaug.formatting import some


def as_codes(raw: np.ndarray) -> np.ndarray:
    """(H, W) integers for a mask: its numbers, or its colours packed as 0xRRGGBB."""
    if raw.ndim == 2:
        return raw
    return cv2.cvtColor(raw, cv2.COLOR_RGB2BGRA).view("<i4")[..., 0] & 0xFFFFFF


def code_of(value: RawValue) -> int:
    return int(value[1:], 16) if isinstance(value, str) else value


def rgb_of(color: RawValue) -> tuple[int, ...]:
    return tuple(code_of(color).to_bytes(3, "big"))


@cache
def grey(level: int) -> str:
    return "#" + f"{level:02x}" * 3


def run_lengths(first: np.ndarray, *others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each run starts, and its length, in flat arrays cut wherever one of them changes."""
    changes = np.ones(first.size + 1, bool)
    np.not_equal(first[1:], first[:-1], out=changes[1:-1])
    for row in others:
        changes[1:-1] |= row[1:] != row[:-1]
    bounds = np.flatnonzero(changes)
    return bounds[:-1], bounds[1:] - bounds[:-1]


def count_values(raw: np.ndarray) -> dict[RawValue, int]:
    """The pixels of each value in a mask, exactly."""
    codes = as_codes(raw).ravel()
    # Masks are long runs of one value, so only the runs are counted.
    starts, lengths = run_lengths(codes)
    if codes.dtype == np.uint8:
        counts = np.bincount(codes[starts], weights=lengths)
        values = np.flatnonzero(counts)
        counts = counts[values]
    else:
        values, run_value = np.unique(codes[starts], return_inverse=True)
        counts = np.bincount(run_value, weights=lengths)
    return {
        f"#{value:06x}" if raw.ndim == 3 else value: int(count)
        for value, count in zip(values.tolist(), counts.tolist(), strict=True)
    }


def black_and_white(raw: np.ndarray, threshold: int) -> np.ndarray:
    """(H, W): 255 where any channel reaches `threshold`, else 0. Negative values stay."""
    brightness = raw.max(axis=2) if raw.ndim == 3 else raw
    white = (brightness >= threshold) * np.uint8(255)
    return np.where(raw < 0, raw, white) if raw.dtype.kind == "i" else white


def spell(value: RawValue) -> str:
    return f"{value} {rgb_of(value)}" if isinstance(value, str) else str(value)


def spell_all(values: Iterable[RawValue]) -> str:
    """Such as `0 to 10, 255`."""
    runs: list[list[RawValue]] = []
    for value in sorted(values, key=code_of):
        if runs and isinstance(value, int) and runs[-1][-1] == value - 1:
            runs[-1].append(value)
        else:
            runs.append([value])
    return some([f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs], limit=12)
