"""Which values all the masks of a data set hold, and which of them cannot be classes."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from segaug.config.data import MAX_CLASSES, RawValue
from segaug.data.facts import MaskFacts, mask_facts
from segaug.data.io import NO_DATA, open_masks
from segaug.data.sample import Sample
from segaug.data.values import as_codes, count_values, rgb_of
from segaug.errors import UserError

_NOISE = 40  # How far JPEG moves a black or a white pixel.


@dataclass
class Census:
    samples: list[Sample]
    threshold: int | None
    numbers: Counter[RawValue] = field(default_factory=Counter)
    """Pixels per value, over the masks that hold numbers."""
    colors: Counter[RawValue] = field(default_factory=Counter)
    """Pixels per colour, over all masks as a viewer shows them."""
    sets: Counter[tuple[RawValue, ...]] = field(default_factory=Counter)
    """How many masks hold just these values."""
    palettes: set[tuple[RawValue, RawValue]] = field(default_factory=set)
    """Each index with each colour that a palette shows for it."""
    nodata: set[int] = field(default_factory=set)
    by_color: bool = False
    spare_colors: bool = False
    lossy: bool = False
    witnesses: dict[str, tuple[int, Sample]] = field(default_factory=dict)
    """The mask with the most values, and that with the most pixels of one tone."""

    @property
    def pixels(self) -> Counter[RawValue]:
        return self.colors if self.by_color else self.numbers

    def add(self, sample: Sample, mask: MaskFacts) -> None:
        colors = mask.pixels(as_colors=True)
        self.colors.update(colors)
        if isinstance(mask.values[0], str):
            self.by_color = True
        else:
            self.numbers.update(mask.pixels())
        self.sets[tuple(mask.values)] += 1
        self.palettes.update(zip(mask.values, mask.palette or [], strict=False))
        self.nodata.update([mask.nodata] if mask.nodata else [])  # Tools declare 0 unasked.
        self.spare_colors |= mask.spare_colors
        self.lossy |= mask.lossy
        tones = [n for it, n in colors.items() if not is_black_or_white(it)] if mask.lossy else []
        for title, record in ("busiest", len(colors)), ("greyest", max(tones, default=0)):
            if record > self.witnesses.get(title, (-1,))[0]:
                self.witnesses[title] = record, sample


def take_census(samples: list[Sample], threshold: int | None) -> Census:
    """Unreadable masks are passed over here: the check lists them."""
    census, error = Census(samples, threshold), None
    for sample, mask in zip(samples, mask_facts(samples, threshold), strict=True):
        if isinstance(mask, UserError):
            error = error or mask
            continue
        census.add(sample, mask)
        if len(census.colors) > 10 * MAX_CLASSES:
            break  # Far past any class list: the rest would only cost time and memory.
    if not census.colors:
        raise error or UserError("No image has a mask. Check data.root.")
    del census.numbers[NO_DATA], census.colors[NO_DATA]
    return census


def find_strays(census: Census) -> set[RawValue]:
    """The values that fill no area in any mask: soft edges, JPEG's noise or an editor's specks."""
    pixels, (_, busiest) = census.pixels, census.witnesses["busiest"]
    if census.lossy:
        areas = [_solid(sample, census, side=4) for _, sample in census.witnesses.values()]
        return pixels.keys() - set().union(*areas)
    numbers = sorted(it for it in map(int, census.numbers) if it != 255)
    # Small or consecutive numbers on thin lines are classes, such as lane markings.
    top = max(numbers, default=0)
    if len(pixels) < 3 or not (
        census.by_color or (top >= 32 and (len(numbers) <= top / 2 or 255 in pixels))
    ):
        return set()

    def unlike_classes(thin: set[RawValue]) -> set[RawValue]:
        if any(0 < it < 32 and it not in thin for it in numbers[1:]):  # Besides the background.
            thin = {it for it in thin if isinstance(it, str) or it >= 32}
        many = len(thin) >= max(2, len(pixels) - len(thin)) or thin in ({127}, {128})
        if many and 2 * sum(pixels[it] for it in thin) < pixels.total():
            return thin
        return {it for it in thin if pixels[it] <= min(16, pixels.total() / 1000)}

    # One mask is enough to clear most data sets.
    thin = pixels.keys() - _solid(busiest, census, side=2) - {255}
    for sample in census.samples:
        if not unlike_classes(thin):
            break
        thin -= _solid(sample, census, side=2)
    return unlike_classes(thin)


def is_black_or_white(value: RawValue) -> bool:
    channels = rgb_of(value) if isinstance(value, str) else (value,)
    return max(channels) <= _NOISE or 255 - _NOISE <= min(channels) <= 255


def _solid(sample: Sample, census: Census, side: int) -> set[RawValue]:
    """The values that fill a square of this side somewhere in a mask."""
    try:
        mask = open_masks(sample.masks, sample.page)
    except UserError:
        return set()
    raw = mask.shown() if census.by_color else mask.raw
    raw = np.dstack([raw] * 3).astype(np.uint8) if census.by_color and raw.ndim == 2 else raw
    codes = as_codes(raw)
    height, width = (max(0, length - side + 1) for length in codes.shape)
    filled = np.ones((height, width), bool)
    for row, column in np.ndindex(side, side):
        filled &= codes[row : row + height, column : column + width] == codes[:height, :width]
    return set(count_values(raw[:height, :width][filled][None])) if filled.any() else set()
