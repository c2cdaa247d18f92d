"""Deciding, once for a whole data set, which raw value stands for which class.

Every source (a setting, a class file, a format's categories, the masks themselves) becomes a list
of names with raw values. One path then applies `data.ignore` and builds the `ClassMap`.
"""

from pathlib import Path

from segaug.config.data import DataConfig, RawValue
from segaug.data.class_files import Row, read_class_file
from segaug.data.classes import (
    BACKGROUND,
    IGNORED_NAMES,
    OTHER,
    ClassMap,
    Entries,
    category_entries,
    plain_name,
    with_distinct_names,
)
from segaug.data.detect.census import Census
from segaug.data.detect.mask_values import from_masks, from_rows, lists_numbers, settled_census
from segaug.data.sample import Description
from segaug.data.values import spell_all
from segaug.errors import UserError
from segaug.formatting import some

_VOID_NAMES = ("void", "unlabeled", "unlabelled", "ignore")


def decide_classes(data: DataConfig, found: Description) -> ClassMap:
    """Also adds to `found.notes` how it was decided."""
    others: list[RawValue] = []  # What the source itself says to ignore.
    threshold = data.threshold
    rows, source = _declared(data, found)
    if isinstance(data.classes, dict):
        entries = list(data.classes.items())
    elif found.categories or found.is_drawn:
        entries, others = _from_categories(data, found, rows, source)
    else:
        census = settled_census(data, found, len(rows))
        (entries, others), threshold = _from_masks(data, census, rows, source), census.threshold

    values, ignored = _apply_ignore(data, entries, others, found)
    taken = {raw for raws in values.values() for raw in raws}
    by_number = all(isinstance(raw, int) for raw in taken)
    if not found.categories and by_number and not lists_numbers(data.ignore):
        usual = 255 if max(map(int, taken), default=0) <= 255 else 65535
        ignored += [usual] if usual not in taken | set(ignored) else []
    if len(values) < 2:
        raise UserError(
            f"Only {some(list(values)) or 'no class'} is left as a class, going by {source}, and "
            "at least two are needed. Check the masks, data.classes and data.ignore."
        )
    classes = ClassMap(values, ignored, threshold)
    spelled = ", ".join(filter(None, [spell_all(classes.ignore), some(classes.ignored_names, 6)]))
    found.notes.append(f"{len(classes):,} classes, from {source}; ignored: {spelled or 'nothing'}.")
    if void := [name for name in classes.names if name.lower() in _VOID_NAMES]:
        found.notes.append(f"{void[0]} is a class; data.ignore=[{void[0]}] would leave it out.")
    return classes


def _from_masks(
    data: DataConfig, census: Census, rows: list[Row], source: str
) -> tuple[Entries, list[RawValue]]:
    """The classes, and what the files themselves say to ignore."""
    # A file of 0 and 255 may declare either as no data, and still means two classes.
    nodata = sorted(census.nodata) if len(census.numbers.keys() - census.nodata) > 1 else []
    ignore: list[RawValue] = [*(data.ignore or []), *nodata]
    if not rows:
        if negative := [it for it in census.numbers if int(it) < 0 and it not in ignore]:
            raise UserError(
                f"The masks hold {negative[0]}. If it marks what to ignore, set "
                f"data.ignore={negative[0]}; if it is a class, give data.classes a table of values."
            )
        return from_masks(census, data.ignore), [*nodata]
    entries = from_rows(rows, census, ignore, source)
    name, raws = entries[-1]
    shown = census.numbers.keys() | census.colors.keys()
    if source != "data.classes" and name.lower() in ("total", "sum") and raws[0] not in shown:
        raise UserError(
            f"{source} ends with {name}, which no mask shows. Remove that row or, if it is a "
            "class, list the names in data.classes."
        )
    if Path(source).name == "dataset.json" and "ignore" in dict(entries):  # nnU-Net reserves it.
        return entries, [*nodata, "ignore"]
    return entries, [it for it in nodata if [it] not in dict(entries).values()]


def _from_categories(
    data: DataConfig, found: Description, rows: list[Row], source: str
) -> tuple[Entries, list[RawValue]]:
    """All categories, the chosen ones first and in their order, and the names of the others."""
    names = [row.name for row in rows] or found.default_classes
    if all(it.form in ("labelme", "class_masks") for it in found.samples if it.mask):
        # These have names but no ids, so a list of names gives their order, and may add to them.
        used = [name for name in found.categories.values() if plain_name(name) != BACKGROUND]
        unlisted = [name for name in used if name not in [*names, *IGNORED_NAMES]]
        if rows and unlisted and (not data.classes or set(names).isdisjoint(used)):
            raise UserError(
                f"The labels use {some(unlisted)}, which {source} does not name. "
                "Correct the spelling, or list the classes that count in data.classes."
            )
        order = dict.fromkeys(name for name in [*names, *used] if plain_name(name) != BACKGROUND)
        found.categories = dict(enumerate(sorted(order, key=IGNORED_NAMES.__contains__), start=1))
    entries: Entries = [(name, [id_]) for id_, name in found.categories.items()]
    if not found.default_classes:
        entries = category_entries(found.categories)
    if not names:
        return entries, []
    known = dict(with_distinct_names(entries))
    if not found.default_classes and entries[0][0] not in names:
        names = [entries[0][0], *(name for name in names if plain_name(name) != BACKGROUND)]
    if unknown := [name for name in names if name not in known and name not in IGNORED_NAMES]:
        raise UserError(
            f"data.classes names {some(unknown)}, but the labels have {some(list(known), 12)}. "
            "Use those names, or a table such as {vehicle: [26, 27]}."
        )
    others = [name for name in known if name not in names]
    return [(name, known[name]) for name in [*names, *others] if name in known], [*others]


def _declared(data: DataConfig, found: Description) -> tuple[list[Row], str]:
    """The classes that the user or a file beside the data names, and where."""
    if isinstance(data.classes, list | dict):
        return [Row(name) for name in data.classes], "data.classes"
    files = [data.classes] if isinstance(data.classes, Path) else found.class_files
    if not files:
        own = "the Cityscapes table" if found.default_classes else "the labels' categories"
        return [], own if found.categories else "the masks' values"
    tables = {path: read_class_file(path) for path in files}
    # A table with values or colours says more than a list of the same names.
    best = max(tables, key=lambda path: sum(cell is not None for cell in tables[path][0]))
    for path, rows in tables.items():
        if not _agree(rows, tables[best]):
            raise UserError(f"{best} and {path} name different classes. Choose with data.classes.")
    return tables[best], str(best)


def _agree(first: list[Row], second: list[Row]) -> bool:
    first, second = ([r for r in rows if r.name not in IGNORED_NAMES] for rows in (first, second))
    return len(first) == len(second) and all(
        None in cells or cells[0] == cells[1]
        for rows in zip(first, second, strict=True)
        for cells in zip(*rows, strict=True)
    )


def _apply_ignore(
    data: DataConfig, entries: Entries, others: list[RawValue], found: Description
) -> tuple[dict[str, list[RawValue]], list[RawValue]]:
    """The classes that are left, and what is ignored, as raw values and names of categories."""
    named, is_drawn = dict(with_distinct_names(entries)), found.is_drawn
    if renamed := sorted(named.keys() - dict(entries).keys()):
        found.notes.append(f"Classes that share a name stay apart, as {some(renamed, limit=6)}.")
    omits_ignored = is_drawn and isinstance(data.classes, dict)  # As a run's table does.
    ignored: dict[RawValue, None] = {}
    for item in [*(data.ignore or []), *others, *(it for it in IGNORED_NAMES if it in named)]:
        if isinstance(item, str) and item in named:
            # A category's name is kept, since other data may give it another id, or not have it.
            ignored |= dict.fromkeys([*named[item], item] if is_drawn else named[item])
        elif isinstance(item, int) or item[:1] == "#" or item == OTHER or omits_ignored:
            ignored[item] = None
        else:
            raise UserError(
                f"data.ignore names {item}, which is not a class ({some(list(named), limit=12)})."
            )
    kept = {name: [raw for raw in raws if raw not in ignored] for name, raws in named.items()}
    return {name: raws for name, raws in kept.items() if raws}, list(ignored)
