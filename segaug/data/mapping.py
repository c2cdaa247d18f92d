"""Deciding, once for a whole data set, which raw value stands for which class.

Every source (a setting, a class file, COCO's categories, the masks themselves) becomes a list of
names with raw values. One path then applies `data.ignore` and builds the `ClassMap`.
"""

from collections import Counter
from pathlib import Path

from segaug.config.data import DataConfig, RawValue
from segaug.data import cityscapes
from segaug.data.census import Census, is_black_and_white, is_blurred, take_census
from segaug.data.class_files import Row, read_class_file
from segaug.data.classes import ClassMap
from segaug.data.guessing import Entries, from_masks, from_rows
from segaug.data.sample import Layout
from segaug.data.values import spell_all
from segaug.errors import UserError
from segaug.formatting import some

BACKGROUND = "background"
_IGNORED_NAMES = ("__ignore__", "_ignore_")  # labelme's.
_VOID_NAMES = ("void", "unlabeled", "unlabelled", "ignore")


def decide_classes(data: DataConfig, layout: Layout) -> ClassMap:
    """Also adds to `layout.notes` how it was decided."""
    ignore, threshold = list(data.ignore or []), data.threshold
    if isinstance(data.classes, dict):
        entries, source = list(data.classes.items()), "data.classes"
    elif layout.kind == "folders":
        rows, source = _declared(data, layout)
        census, threshold = _sharp_census(layout, threshold, len(rows))
        entries = (
            from_rows(rows, census, ignore, source) if rows else from_masks(census, data.ignore)
        )
    else:
        is_coco = layout.kind == "coco"
        entries = _coco_entries(layout) if is_coco else _cityscapes_entries()
        source = "the COCO categories" if is_coco else "the Cityscapes table"
        rows, declared_in = _declared(data, layout)
        if rows or not is_coco:
            names = [row.name for row in rows] or list(cityscapes.CLASSES)
            entries, others = _select(entries, names, source, keep_first=is_coco)
            ignore, source = ignore + others, declared_in if rows else source

    values, ignored = _apply_ignore(entries, ignore, layout.notes)
    taken = {raw for raws in values.values() for raw in raws}
    by_number = all(isinstance(raw, int) for raw in taken)
    # Numbers in data.ignore replace the usual ones; names and nothing at all add to them.
    if layout.kind == "folders" and by_number and not _lists_numbers(data.ignore):
        usual = 255 if max(map(int, taken), default=0) <= 255 else 65535
        ignored += [usual] if usual not in taken | set(ignored) else []
    if len(values) < 2:
        raise UserError(
            f"Only {some(list(values)) or 'no class'} is left as a class, going by {source}, and "
            "at least two are needed. Check the masks, data.classes and data.ignore."
        )
    classes = ClassMap(values, ignored, threshold)
    layout.notes.append(
        f"{len(classes):,} classes, from {source}; ignored: {spell_all(ignored) or 'nothing'}."
    )
    if void := [name for name in classes.names if name.lower() in _VOID_NAMES]:
        layout.notes.append(f"{void[0]} is a class; data.ignore=[{void[0]}] would leave it out.")
    return classes


def match_categories(layout: Layout, classes: ClassMap) -> dict[int | None, int]:
    """The label of each COCO category. Names come before ids, which differ between exports."""
    if layout.kind != "coco":
        return {}
    by_name = {name: label for label, name in enumerate(classes.names)}
    by_name = {plain_name(name): label for name, label in by_name.items()} | by_name
    # An id alone is trusted only where no name could stand for it: ignored, merged or unnamed.
    by_id = dict.fromkeys(classes.ignore, classes.ignore_index)
    for label, (name, raws) in enumerate(classes.values.items()):
        if len(raws) > 1 or name.isdecimal():
            by_id |= dict.fromkeys(raws, label)
    labels: dict[int | None, int] = {}
    for name, (id_,) in _with_unique_names(_coco_entries(layout)):
        found = by_name.get(name, by_name.get(plain_name(name), by_id.get(id_)))
        if found is None:
            raise UserError(
                f"The COCO category {name} (id {id_}) is none of the classes "
                f"({some(classes.names, limit=8)}). Categories are matched by name: rename it, "
                "or add it to data.classes or data.ignore."
            )
        labels[int(id_)] = found
        labels.setdefault(None, found)  # The background comes first.
    return labels


def plain_name(name: str) -> str:
    """Tools spell the background in several ways."""
    return BACKGROUND if name.strip("_").lower() == BACKGROUND else name


def _declared(data: DataConfig, layout: Layout) -> tuple[list[Row], str]:
    """The classes that the user or a file beside the data names, and where."""
    if isinstance(data.classes, list):
        return [Row(name) for name in data.classes], "data.classes"
    files = [data.classes] if isinstance(data.classes, Path) else layout.class_files
    if not files:
        return [], "the masks' values"
    tables = {path: read_class_file(path) for path in files}
    # A table with values or colours says more than a list of the same names.
    best = max(tables, key=lambda path: sum(cell is not None for cell in tables[path][0]))
    for path, rows in tables.items():
        if not _agree(rows, tables[best]):
            raise UserError(f"{best} and {path} name different classes. Choose with data.classes.")
    return tables[best], str(best)


def _agree(first: list[Row], second: list[Row]) -> bool:
    first, second = ([r for r in rows if r.name not in _IGNORED_NAMES] for rows in (first, second))
    return len(first) == len(second) and all(
        None in cells or cells[0] == cells[1]
        for rows in zip(first, second, strict=True)
        for cells in zip(*rows, strict=True)
    )


def _sharp_census(
    layout: Layout, threshold: int | None, declared: int
) -> tuple[Census, int | None]:
    samples = [sample for part in layout.splits.values() for sample in part if sample.mask]
    census = take_census(samples, threshold)
    if census.numbers.keys() == {0, 1, 255} and (1, 255) not in census.binary_forms:
        layout.notes.append(
            "Some masks hold 0 and 1, the others 0 and 255. If 1 and 255 are one class, "
            "set data.threshold=1."
        )
    # With more than two classes declared, blur shows up as values that none of them has.
    if threshold or (declared > 2 and not census.lossy) or not is_blurred(census):
        return census, threshold
    cause = "is a JPEG" if census.lossy else "has soft edges"
    if declared > 2 or not is_black_and_white(census):
        count, path = census.busiest
        raise UserError(
            f"{path} {cause}, so its {count:,} values are not all classes. Export masks as PNG "
            "without smoothing, or set data.threshold=128 if they have two classes."
        )
    layout.notes.append(f"A mask {cause}, so all are read as black and white (data.threshold=128).")
    return take_census(samples, 128), 128


def _cityscapes_entries() -> Entries:
    return [(label.name, [label.id]) for label in cityscapes.LABELS]


def _coco_entries(layout: Layout) -> Entries:
    """The background, then the categories by id."""
    named = layout.categories
    own = [id_ for id_, name in named.items() if plain_name(name) == BACKGROUND]
    background = own[0] if own else max(named) + 1 if 0 in named else 0
    others: Entries = [(name, [id_]) for id_, name in named.items() if id_ != background]
    return [(named.get(background, BACKGROUND), [background]), *others]


def _select(
    entries: Entries, names: list[str], source: str, keep_first: bool
) -> tuple[Entries, list[RawValue]]:
    """The entries with these names, in their order, and the values of all others."""
    known = dict(_with_unique_names(entries))
    if keep_first and entries[0][0] not in names:
        names = [entries[0][0], *(name for name in names if plain_name(name) != BACKGROUND)]
    if unknown := [name for name in names if name not in known and name not in _IGNORED_NAMES]:
        raise UserError(
            f"data.classes names {some(unknown)}, unknown to {source} ({some(list(known), 12)}). "
            "Use those names, or a table such as {vehicle: [26, 27]}."
        )
    others = [raw for name, raws in known.items() if name not in names for raw in raws]
    return [(name, known[name]) for name in names if name in known], others


def _with_unique_names(entries: Entries) -> Entries:
    uses = Counter(name for name, _ in entries)
    return [(name if uses[name] == 1 else f"{name} ({raws[0]})", raws) for name, raws in entries]


def _lists_numbers(ignore: list[RawValue] | None) -> bool:
    return ignore == [] or any(isinstance(item, int) for item in ignore or [])


def _apply_ignore(
    entries: Entries, ignore: list[RawValue], notes: list[str]
) -> tuple[dict[str, list[RawValue]], list[RawValue]]:
    """The classes that are left, and `ignore` as raw values."""
    named = dict(_with_unique_names(entries))
    if renamed := sorted(named.keys() - dict(entries).keys()):
        notes.append(f"Classes that share a name stay apart, as {some(renamed, limit=6)}.")
    ignored: dict[RawValue, None] = {}
    for item in [*ignore, *(name for name in _IGNORED_NAMES if name in named)]:
        if isinstance(item, str) and item not in named and not item.startswith("#"):
            raise UserError(
                f"data.ignore names {item}, which is not a class ({some(list(named), limit=12)})."
            )
        ignored |= dict.fromkeys(named.get(item, [item]) if isinstance(item, str) else [item])
    kept = {name: [raw for raw in raws if raw not in ignored] for name, raws in named.items()}
    return {name: raws for name, raws in kept.items() if raws}, list(ignored)
