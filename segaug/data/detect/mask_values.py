"""Raw values for classes that come without them, and classes for masks that come without any."""

from itertools import pairwise

from segaug.config.data import DataConfig, RawValue
from segaug.data.class_files import Row
from segaug.data.classes import OTHER, Entries
from segaug.data.detect.census import Census, find_strays, is_black_or_white, take_census
from segaug.data.sample import Sample
from segaug.data.values import code_of, grey
from segaug.errors import UserError
from segaug.formatting import counted, some


def settled_census(
    data: DataConfig, samples: list[Sample], declared: int, notes: list[str]
) -> tuple[Census, int | None]:
    """The masks' values and their threshold, or a refusal where they can be read in two ways."""
    census = take_census(samples, data.threshold)
    if data.threshold:
        return census, data.threshold
    _settle_palettes(census, declared, notes)
    sets, path = census.sets, census.witnesses["busiest"][1].mask
    never_both = not any({1, 255} <= set(values) for values in sets)
    if census.numbers.keys() == {0, 1, 255} and never_both and not data.ignore and declared < 3:
        raise _two_readings(
            "Some masks hold 0 and 1, the others 0 and 255.",
            ("1 and 255 are one class", "data.threshold=1"),
            ("255 marks what to ignore", "data.ignore=255"),
        )
    if not (declared or census.by_color or census.lossy) and _are_instance_ids(census):
        raise _two_readings(
            f"The masks number their regions, as {path} does, up to {max(census.numbers)}.",
            ("each number is an object of one class", "data.threshold=1"),
            ("each number is a class", _as_setting(list(census.numbers))),
        )
    # With more than two classes declared, the check names the values that none of them has.
    if (declared > 2 or (declared and OTHER in (data.ignore or []))) and not census.lossy:
        return census, None
    if not (strays := find_strays(census)) and not census.lossy:
        return census, None
    main = [value for value in census.pixels if value not in strays]
    cause = "is a JPEG" if census.lossy else "has soft edges or specks"
    has_white = any(code_of(it) & 255 > 200 and is_black_or_white(it) for it in census.pixels)
    if declared <= 2 and has_white and all(map(is_black_or_white, main)) and not {1, 2} <= {*main}:
        notes.append(f"A mask {cause}, so all are read as black and white (data.threshold=128).")
        return take_census(samples, 128), 128
    if census.lossy:
        raise UserError(
            f"{path} is a JPEG, which blurs its classes into {len(census.pixels):,} values. Export "
            "masks as PNG, or set data.threshold=128 if they have two classes."
        )
    if declared or OTHER in (data.ignore or []):
        for value in strays:
            del census.pixels[value]
        return census, None
    stray_pixels = counted(sum(census.pixels[value] for value in strays), "pixel")
    raise _two_readings(
        f"A mask such as {path} {cause}: {some(sorted(strays, key=code_of))} fill no area.",
        (f"those {stray_pixels} are to be ignored", f"{_as_setting(main)} data.ignore=other"),
        *([("they are classes", _as_setting(list(census.pixels)))] if len(strays) < 20 else []),
    )


def from_masks(census: Census, ignore: list[RawValue] | None) -> Entries:
    """One class for each value, named after it."""
    if census.by_color:
        return [(str(color), [color]) for color in sorted(census.colors, key=code_of)]
    values = sorted(map(int, census.numbers)) or [0]
    void = 255 if values[-1] <= 255 else 65535
    is_void = values[-1] == void and not _are_tones(values) and void - 1 not in values
    if is_void and not lists_numbers(ignore):
        values.pop()
    return [(str(value), [value]) for value in values]


def lists_numbers(ignore: list[RawValue] | None) -> bool:
    """Numbers in data.ignore replace the usual 255; names and nothing at all add to it."""
    return ignore == [] or any(isinstance(item, int) for item in ignore or [])


def from_rows(rows: list[Row], census: Census, ignore: list[RawValue], source: str) -> Entries:
    """Whichever the masks hold: the rows' colours, their values, or their positions."""
    # labelme numbers its ignored class −1, and saves that as 255.
    if rows[0].name == "__ignore__" and rows[0].value is None:
        rows = rows[1:]
    by_color: Entries = [(row.name, [row.color]) for row in rows if row.color]
    if census.by_color:
        if len(by_color) < len(rows) and len(census.colors) == len(rows) and _are_grey(census):
            return [(row.name, [it]) for row, it in zip(rows, sorted(census.colors), strict=True)]
        if len(by_color) < len(rows):
            raise UserError(
                f"The masks hold colours ({some(list(census.colors))}), and {source} gives none. "
                "Give data.classes a file with a line `R G B name` for each class, or a table "
                f"with your names: {_as_setting(list(census.colors))}"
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
    # Specks beside the greys are for the check to name, or for data.ignore=other.
    common = sorted(sorted(seen, key=lambda value: -census.numbers[value])[:count])
    if count > 1 and _are_tones(common) and not set(seen) >= set(range(count)):
        seen = common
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
    if not values or values[-1] not in (255, 65535):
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


def _settle_palettes(census: Census, declared: int, notes: list[str]) -> None:
    """Go by colour where an index has several, as when each file was quantised by itself."""
    indices, colors = ({pair[k] for pair in census.palettes} for k in (0, 1))
    if census.by_color or len(indices) == len(census.palettes):
        return
    if len(colors) < len(census.palettes) or not census.spare_colors:
        census.by_color = True
        notes.append("The masks' palettes differ from file to file, so they are read by colour.")
    elif not declared:
        raise _two_readings(
            "The masks' palettes show one index in different colours.",
            ("the colours are the classes", _as_setting(list(census.colors))),
            ("the indices are", _as_setting(list(census.numbers))),
        )


def _are_instance_ids(census: Census) -> bool:
    """Objects are counted from 1 in each mask, or on through all of them; classes are not."""
    masks = [set(values) - {0, 255} for values in census.sets.elements()]
    counted_up = [
        len(it) for it in masks if it and it - {255} == set(range(1, len(it) + 1)) - {255}
    ]
    if len(counted_up) >= 0.9 * sum(map(bool, masks)) and len(set(counted_up)) >= 3:
        return max(counted_up) >= 4
    values = len(census.numbers)
    return len(masks) >= 3 and 2 * len(masks) < values > 0.9 * sum(map(len, masks))


def _are_grey(census: Census) -> bool:
    return all(color == grey(code_of(color) & 255) for color in census.colors)


def _as_setting(values: list[RawValue]) -> str:
    """`data.classes` for one class of each value, ready for a shell."""
    values = sorted(values, key=code_of)
    if isinstance(values[0], str):
        table = ", ".join(f"{str(color)[1:]}: '{color}'" for color in values[:40])
        return f'data.classes="{{{table}}}"'
    if values[-1] == 255 and 0 < int(values[-2]) < 64:
        values.pop()  # It is ignored, as usual.
    if len(values) > 12:
        return f"data.classes={int(values[-1]) + 1}"
    return f"data.classes={','.join(map(str, values))}"


def _two_readings(finding: str, *readings: tuple[str, str]) -> UserError:
    return UserError("\n".join([finding, *(f"  If {when}, set {it}" for when, it in readings)]))
