"""Which values all the masks of a data set hold, and whether they are classes or blur."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from segaug.config.data import MAX_CLASSES, RawValue
from segaug.data.facts import MaskFacts, mask_facts
from segaug.data.io import read_mask
from segaug.data.sample import Sample
from segaug.data.values import as_codes, count_values, rgb_of
from segaug.errors import UserError

_NOISE = 40  # How far JPEG moves a black or a white pixel.


@dataclass
class Census:
    numbers: Counter[RawValue] = field(default_factory=Counter)
    """Pixels per value, over the masks that hold numbers."""
    colors: Counter[RawValue] = field(default_factory=Counter)
    """Pixels per colour, over all masks as a viewer shows them."""
    has_color_masks: bool = False
    palettes: set[tuple[RawValue, RawValue]] = field(default_factory=set)
    """Each index with each colour that a palette shows for it."""
    lossy: bool = False
    binary_forms: set[tuple[int, ...]] = field(default_factory=set)
    """Which of 1 and 255 each mask holds."""
    busiest: tuple[int, Path | None] = (0, None)
    """The mask with the most values."""
    greyest: tuple[int, Path | None] = (0, None)
    """The mask with the most pixels of one tone between black and white."""

    def add(self, path: Path, mask: MaskFacts) -> None:
        colors = mask.pixels(as_colors=True)
        self.colors.update(colors)
        if isinstance(mask.values[0], str):
            self.has_color_masks = True
        else:
            self.numbers.update(mask.pixels())
        self.palettes.update(zip(mask.values, mask.palette or [], strict=False))
        self.binary_forms.add(tuple(value for value in (1, 255) if value in mask.values))
        self.lossy |= mask.lossy
        between = [count for color, count in colors.items() if not _black_or_white(color)]
        self.busiest = max(self.busiest, (len(colors), path), key=lambda entry: entry[0])
        self.greyest = max(self.greyest, (max(between, default=0), path), key=lambda e: e[0])


def take_census(samples: list[Sample], threshold: int | None) -> Census:
    """Unreadable masks are passed over here: the check lists them."""
    census, error = Census(), None
    for sample, mask in zip(samples, mask_facts(samples, threshold), strict=True):
        if isinstance(mask, UserError):
            error = error or mask
            continue
        census.add(sample.required_mask(), mask)
        if len(census.colors) > 10 * MAX_CLASSES:
            break  # Far past any class list: the rest would only cost time and memory.
    if not census.colors:
        raise error or UserError("No image has a mask. Check data.root.")
    return census


def is_blurred(census: Census) -> bool:
    """Whether the masks were saved as JPEG, or the busiest has values that only line edges."""
    count, path = census.busiest
    if census.lossy or count < 3 or path is None:
        return census.lossy
    raw = read_mask(path)
    pixels, solid = count_values(raw), _solid_values(raw, side=2)
    thin = pixels.keys() - solid
    if raw.ndim == 2:
        # Small numbers on thin lines are classes, such as lane markings.
        low, high = min(solid, default=0), max(solid, default=0)
        thin = {value for value in thin if int(low) < int(value) < int(high)}
        if int(high) < 128 or max(map(int, thin), default=0) < 32:
            return False
    mostly_solid = 2 * sum(pixels[value] for value in solid) > sum(pixels.values())
    many = len(thin) >= max(2, len(solid)) or (len(thin) == 1 and _traces_edge(pixels, thin))
    return mostly_solid and many


def _traces_edge(pixels: dict[RawValue, int], thin: set[RawValue]) -> bool:
    """Halving a black and white mask can leave a single grey, the mean of the two."""
    return pixels.keys() - thin == {0, 255} and thin <= {127, 128}


def is_black_and_white(census: Census) -> bool:
    """Whether blurred masks show white on black, with no area of any other tone."""
    witnesses = {path for _, path in (census.busiest, census.greyest) if path}
    solid = set().union(*(_solid_values(read_mask(path), side=4) for path in witnesses))
    has_white = any(min(_channels(color)) >= 255 - _NOISE for color in census.colors)
    return has_white and all(map(_black_or_white, solid))


def _solid_values(raw: np.ndarray, side: int) -> set[RawValue]:
    """The values that fill a square of this side somewhere."""
    codes = as_codes(raw)
    height, width = (max(0, length - side + 1) for length in codes.shape)
    filled = np.ones((height, width), bool)
    for row, column in np.ndindex(side, side):
        filled &= codes[row : row + height, column : column + width] == codes[:height, :width]
    return set(count_values(raw[:height, :width][filled][None])) if filled.any() else set()


def _channels(value: RawValue) -> tuple[int, ...]:
    return rgb_of(value) if isinstance(value, str) else (value,)


def _black_or_white(value: RawValue) -> bool:
    channels = _channels(value)
    return max(channels) <= _NOISE or 255 - _NOISE <= min(channels) <= 255
