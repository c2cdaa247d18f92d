"""Raw values for classes that come without them, and classes for masks that come without any."""

from itertools import pairwise

from segaug.config.data import RawValue
from segaug.data.census import Census
from segaug.data.class_files import Row
from segaug.data.values import code_of
from segaug.errors import UserError
from segaug.formatting import some

Entries = list[tuple[str, list[RawValue]]]
"""Names, which may repeat, with their raw values."""


def from_masks(census: Census, ignore: list[RawValue] | None) -> Entries:
    """One class for each value, named after it."""
    if census.has_color_masks:
        return [(str(color), [color]) for color in sorted(census.colors, key=code_of)]
    values = sorted(map(int, census.numbers))
    void = 255 if values[-1] <= 255 else 65535
    if ignore is None and values[-1] == void and not _are_tones(values) and void - 1 not in values:
        values.pop()
    return [(str(value), [value]) for value in values]


def from_rows(rows: list[Row], census: Census, ignore: list[RawValue], source: str) -> Entries:
    """Whichever the masks hold: the rows' colours, their values, or their positions."""
    # labelme numbers its ignored class −1, and saves that as 255.
    if rows[0].name == "__ignore__" and rows[0].value is None:
        rows = rows[1:]
    by_color: Entries = [(row.name, [row.color]) for row in rows if row.color]
    if census.has_color_masks:
        if len(by_color) < len(rows):
            raise UserError(
                f"The masks hold colours ({some(list(census.colors))}), and {source} gives none. "
                "Give data.classes a file with a line `R G B name` for each class."
            )
        return by_color
    if all(row.value is not None for row in rows):
        by_number = _as_written(rows, census)
    else:
        by_number = _by_position([row.name for row in rows], census, ignore)
    if len(by_color) == len(rows) and _colors_fit_better(by_color, by_number, census):
        return by_color
    return by_number


def _as_written(rows: list[Row], census: Census) -> Entries:
    values = [row.value for row in rows]
    if values == [0, 1] and census.numbers.keys() == {0, 255}:
        values = [0, 255]
    return [
        (row.name, [v]) for row, v in zip(rows, values, strict=True) if v is not None and v >= 0
    ]


def _by_position(names: list[str], census: Census, ignore: list[RawValue]) -> Entries:
    count = len(names)
    if all(map(str.isdecimal, names)) and names != [str(k) for k in range(count)]:
        return [(name, [int(name)]) for name in names]
    seen = sorted(int(value) for value in census.numbers if value not in ignore)
    if count == 1 and seen in ([0, 1], [0, 255]):
        names, count = ["background", *names], 2
    indices = [value for value in seen if value != 255]
    if len(seen) == count and _are_tones(seen):
        values = seen
    elif indices and indices[0] >= 1 and indices[-1] == count:
        values = list(range(1, count + 1))
    else:
        values = list(range(count))
    return [(name, [value]) for name, value in zip(names, values, strict=True)]


def _are_tones(values: list[int]) -> bool:
    """Whether sorted values were spread up to white to be seen, like 0, 255 or 0, 128, 255."""
    if values[-1] not in (255, 65535):
        return False
    gaps = [high - low for low, high in pairwise(values)]
    return len(values) <= 2 or (min(gaps) >= 16 and values[-2] >= values[-1] // 4)


def _colors_fit_better(by_color: Entries, by_number: Entries, census: Census) -> bool:
    """Palette and grey masks can be read either way; the way that explains more values wins."""
    name_of_color = {raws[0]: name for name, raws in by_color}
    name_of_number = {raws[0]: name for name, raws in by_number}
    odd_colors = len(census.colors.keys() - name_of_color.keys())
    odd_numbers = len(census.numbers.keys() - name_of_number.keys() - {255})
    if odd_colors != odd_numbers:
        return odd_colors < odd_numbers
    # Optimisers renumber a palette and keep its colours.
    return any(
        color in name_of_color and name_of_color[color] != name_of_number.get(index)
        for index, color in census.palettes
    )
