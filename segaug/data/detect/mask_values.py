"""Raw values for classes that come without them, and classes for masks that come without any."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from segaug.config.data import DataConfig, RawValue
from segaug.data.class_files import Row
from segaug.data.classes import BACKGROUND, OTHER, Entries
from segaug.data.detect.census import Census, find_strays, is_black_or_white, take_census
from segaug.data.sample import Description
from segaug.data.values import code_of, grey, spell_all
from segaug.errors import UserError
from segaug.formatting import counted, some


def settled_census(data: DataConfig, found: Description, declared: int) -> Census:
    """The masks' values, or a refusal where they can be read in two ways."""
    census = take_census([sample for sample in found.samples if sample.mask], data.threshold)
    if data.threshold:
        return census
    _settle_palettes(census, declared, found.notes)
    if declared > 2 and not census.lossy:
        return census  # The check names any value that no class has.
    path = census.witnesses["busiest"][1].mask
    never_both = not any({1, 255} <= set(values) for values in census.sets)
    if census.numbers.keys() == {0, 1, 255} and never_both and not data.ignore:
        raise _two_readings(
            "Some masks hold 0 and 1, the others 0 and 255.",
            ("1 and 255 are one class", "data.threshold=1"),
            ("255 marks what to ignore", "data.ignore=255"),
        )
    if not (declared or census.by_color or census.lossy) and _are_instance_ids(census):
        raise _two_readings(
            f"The masks number their regions, as {path} does, up to {max(census.numbers)}.",
            ("each number is an object of one class", "data.threshold=1"),
            ("each number is a class", _as_setting(census.numbers)),
        )
    strays = find_strays(census)
    main = census.pixels.keys() - strays
    is_blurred = census.lossy or (strays and OTHER not in (data.ignore or []))
    if is_blurred and declared <= 2 and _is_white_on_black(census, main):
        cause = "is a JPEG" if census.lossy else "has soft edges or specks"
        found.notes.append(f"A mask {cause}, so all are black and white (data.threshold=128).")
        return take_census(census.samples, 128)
    if census.lossy:
        raise UserError(
            f"{path} is a JPEG, which blurs its classes into {len(census.pixels):,} values. Export "
            "masks as PNG, or set data.threshold=128 if they have two classes."
        )
    if is_blurred and not declared:
        pixels = counted(sum(census.pixels[value] for value in strays), "pixel")
        raise _two_readings(
            f"A mask such as {path} has soft edges or specks: {spell_all(strays)} fill no area.",
            (f"those {pixels} are to be ignored", f"{_as_setting(main)} data.ignore=other"),
            *([("they are classes", _as_setting(census.pixels))] if len(strays) < 20 else []),
        )
    for value in strays:
        del census.pixels[value]
    return census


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
    """Of the values that the rows may stand for, the first that leave the fewest pixels unnamed."""

    def unnamed(values: Sequence[RawValue]) -> int:
        pixels = census.colors if isinstance(values[0], str) else census.numbers
        return sum(pixels[value] for value in pixels.keys() - {*values, *ignore, 255})

    seen = [int(value) for value, _ in census.numbers.most_common() if value not in ignore]
    # labelme numbers its ignored class −1, and saves that as 255.
    if rows[1:] and rows[0].name == "__ignore__" and rows[0].value is None:
        rows = rows[1:]
    if len(rows) == 1 and rows[0].value is None and sorted(seen) in ([0, 1], [0, 255]):
        rows = [Row(BACKGROUND), *rows]
    values: Sequence[RawValue] = min(_numberings(rows, seen), key=unnamed)
    colors: list[RawValue] = [row.color for row in rows if row.color]
    if census.by_color:
        values = colors if len(colors) == len(rows) else _greys(census, len(rows), source)
    elif len(colors) == len(rows):
        # Optimisers renumber a palette and keep its colours.
        number = dict(zip(colors, values, strict=True))
        is_renumbered = any(number.get(color, index) != index for index, color in census.palettes)
        # Greys that the table spells out say more than the order of its rows.
        go_first = is_renumbered or (rows[0].value is None and not census.palettes)
        values = min([colors, values] if go_first else [values, colors], key=unnamed)
    return [(row.name, [it]) for row, it in zip(rows, values, strict=True) if code_of(it) >= 0]


def _numberings(rows: list[Row], seen: list[int]) -> list[list[int]]:
    """The likeliest first. `seen` are the masks' values, the commonest first."""
    places, commonest = list(range(len(rows))), sorted(seen[: len(rows)])
    written = [row.value for row in rows if row.value is not None]
    if len(written) == len(rows):
        return [[0, 255], written] if written == [0, 1] and 255 in seen else [written]
    named = [int(row.name) for row in rows if row.name.isdecimal()]
    if len(named) == len(rows) and named != places:
        return [named]
    tones = [commonest] if len(commonest) == len(rows) and _are_tones(commonest) else []
    from_one = [] if 0 in seen else [[place + 1 for place in places]]
    return [*tones, places, *from_one]


def _greys(census: Census, count: int, source: str) -> list[RawValue]:
    """Greys have an order that names can follow; other colours have none."""
    colors = sorted(census.colors, key=code_of)
    if len(colors) == count and all(color == grey(code_of(color) & 255) for color in colors):
        return colors
    raise UserError(
        f"The masks hold colours ({some(colors)}), and {source} gives none. "
        "Give data.classes a file with a line `R G B name` for each class, or a table "
        f"with your names: {_as_setting(colors)}"
    )


def _are_tones(values: list[int]) -> bool:
    """Whether sorted values were spread up to white to be seen, like 0, 255 or 0, 128, 255."""
    if values[-1] not in (255, 65535):
        return False
    gaps = [high - low for low, high in pairwise(values)]
    return len(values) <= 2 or (min(gaps) >= 16 and values[-2] >= values[-1] // 4)


def _is_white_on_black(census: Census, main: set[RawValue]) -> bool:
    has_white = any(code_of(it) & 255 > 200 and is_black_or_white(it) for it in census.pixels)
    has_indices = {1, 2} <= main or (main == {0, 1} and not census.lossy)
    return has_white and all(map(is_black_or_white, main)) and not has_indices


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
            ("the colours are the classes", _as_setting(census.colors)),
            ("the indices are", _as_setting(census.numbers)),
        )


def _are_instance_ids(census: Census) -> bool:
    """Objects are counted from 1 in each mask, or on through all of them; classes are not."""
    masks = [{int(it) for it in values} - {0, 255} for values in census.sets.elements()]
    counts = [max(it) for it in masks if it and len(it) + (max(it) > 255) == max(it)]
    if len(counts) >= 0.9 * sum(map(bool, masks)) and len(set(counts)) >= 3:
        return max(counts) >= 4
    values = len(census.numbers)
    return len(masks) >= 3 and 2 * len(masks) < values > 0.9 * sum(map(len, masks))


def _as_setting(classes: Iterable[RawValue]) -> str:
    """`data.classes` for one class of each value, ready for a shell."""
    values = sorted(classes, key=code_of)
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
