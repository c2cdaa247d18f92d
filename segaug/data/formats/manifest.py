"""A CSV file that lists the samples, so that nothing about pairs or splits is guessed."""

import csv
import difflib
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from segaug.data.class_files import class_files_among
from segaug.data.formats import cityscapes, class_masks, coco, labelme, nnunet, yolo
from segaug.data.io import read_text
from segaug.data.listing import comparable
from segaug.data.sample import UNSPLIT, Description, Form, Sample
from segaug.data.words import is_split_word, split_named
from segaug.errors import UserError
from segaug.files import atomic_write
from segaug.formatting import FORMULA_STARTS, counted, some, spreadsheet_text

MAX_MIB = 256
COLUMNS = ("image", "mask", "split", "group", "class", "page")


def describe(file: Path) -> Description:
    notes = [f"Layout: the manifest {file}."]
    rows: dict[tuple[Path, int | None], tuple[int, str, Sample]] = {}
    for number, row in _rows(file, notes):
        try:
            split, sample = _split(row.get("split", "")), _sample(row, file.parent)
            if earlier := rows.get((sample.image, sample.page)):
                sample = _merged(*earlier, split, sample)
        except ValueError as error:
            raise UserError(f"{file}, line {number}: {error}.") from None
        rows[sample.image, sample.page] = number, split, sample
    _check_splits(file, list(rows.values()))

    samples = coco.with_objects([sample for *_, sample in rows.values()])
    splits = defaultdict(list)
    for (_, split, _), sample in zip(rows.values(), samples, strict=True):
        splits[split].append(sample)
    description = Description(dict(splits), notes, other_files=[file])
    _add_classes(description, [sample for sample in samples if sample.mask], file)
    return description


def write_manifest(file: Path, splits: Mapping[str, Sequence[Sample]]) -> None:
    """What `describe` reads back as these samples. Paths are relative to the file."""
    folder = file.parent.resolve()

    def cell(paths: Sequence[Path]) -> str:
        text = "|".join(Path(os.path.relpath(path, folder)).as_posix() for path in paths)
        return f"./{text}" if text.startswith((*FORMULA_STARTS, " ", "#")) else text

    rows = []
    for split, samples in splits.items():
        for it in samples if is_split_word(split) else []:
            masks = [[mask] for mask in it.masks] if it.mask_classes else [it.masks]
            for paths, name in zip(masks, it.mask_classes or [""], strict=True):
                words = map(spreadsheet_text, (it.group or "", name))
                page = "" if it.page is None else str(it.page)
                rows.append([cell(it.images), cell(paths), split, *words, page])
    used = [k for k in range(len(COLUMNS)) if k < 4 or any(row[k] for row in rows)]
    text = io.StringIO()
    csv.writer(text).writerows([row[k] for k in used] for row in [list(COLUMNS), *rows])
    if odd := re.search(r"[^,\n]*[\ud800-\udfff][^,\r]*", text.getvalue()):
        raise UserError(f"The name {odd[0]!a} is not UTF-8, so no manifest can hold it. Rename it.")
    folder.mkdir(parents=True, exist_ok=True)
    with atomic_write(file) as out:
        out.write(text.getvalue().encode("utf-8-sig"))  # Excel needs the mark to read UTF-8.


def _rows(file: Path, notes: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """The filled rows under the header, each with the number of its line."""
    lines = read_text(file, MAX_MIB).splitlines(keepends=True)
    start, delimiter, header = _header(file, lines)
    unknown = [name for name in header if name and name not in COLUMNS]
    for name in unknown:
        meant = difflib.get_close_matches(name, COLUMNS, 1, cutoff=0.75)
        if meant and meant[0] not in header:
            raise UserError(f"{file} has the column {name}. Call it {meant[0]}, or remove it.")
    if twice := [name for name in COLUMNS if header.count(name) > 1]:
        raise UserError(f"{file} has the column {twice[0]} twice. Remove one.")
    if unknown:
        notes.append(f"Columns that are not used: {some(unknown, 8)}.")
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in ([cell.strip() for cell in row] for row in reader):
            if any(cells[len(header) :]):
                raise csv.Error("it has more cells than the header")
            if any(cells) and list(map(_heading, cells)) != header:
                yield start + reader.line_num, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise UserError(
            f'{file}, line {start + reader.line_num}: {error}. Put "quotes" around a cell that '
            f"holds {delimiter!r}."
        ) from None


def _header(file: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:20], start=1):  # A title may stand above it.
        for delimiter in ",;\t":
            cells = next(
                csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []
            )
            if {"image", "mask"} <= set(header := list(map(_heading, cells))):
                return number, delimiter, header
    raise UserError(
        f"{file} has no header with the columns image and mask. Begin it with `image,mask` or "
        "`image,mask,split,group`, and save it as CSV in UTF-8."
    )


def _heading(cell: str) -> str:
    return re.sub(r"[\s_-]*(path|file|filename)$", "", cell.strip().lower())


def _split(cell: str) -> str:
    if cell and not is_split_word(cell):
        raise ValueError(f"{cell!r:.40} is no split. Write train, val or test")
    return split_named(cell.lower())


def _sample(row: dict[str, str], folder: Path) -> Sample:
    if not (images := _paths(row.get("image", ""), folder)):
        raise ValueError("it names no image")
    image = images[0]
    masks, page = _paths(row.get("mask", ""), folder), row.get("page", "").removesuffix(".0")
    if page and not page.isdecimal():
        raise ValueError(f"{page!r:.40} is no page. Count them from 0")
    name, group = (row.get(key, "").removeprefix("'") for key in ("class", "group"))
    return Sample(
        f"{image.stem}[{int(page)}]" if page else image.stem,
        image,
        masks[0] if masks else None,
        _form(masks[0], name) if masks else "mask",
        int(page) if page else None,
        " ".join(comparable(group).split()) or None,  # Typed again, `P 1` may be `p  1`.
        tuple(images[1:]),
        tuple(masks[1:]),
        (name,) * len(masks) if name else (),
    )


def _paths(cell: str, folder: Path) -> list[Path]:
    paths = []
    for written in filter(None, map(str.strip, cell.split("|"))):
        text = os.path.expanduser(written.replace("\\", "/"))  # noqa: PTH111 (never raises)
        paths.append(path := Path(os.path.normpath(folder / text)))
        # A YOLO image without objects has no file.
        if not (os.path.isfile(path) or (path.suffix == ".txt" and path.parent.is_dir())):  # noqa: PTH113
            raise ValueError(
                f"there is no file {written!r:.200} (looked for {path!s:.300}). Write paths as "
                "they are on this machine, or relative to the manifest"
            )
    return paths


def _form(mask: Path, class_name: str) -> Form:
    if class_name:
        return "class_masks"
    if mask.suffix.lower() == ".json":
        return "coco" if coco.is_coco(mask) else "labelme"
    return "yolo" if mask.suffix == ".txt" else "mask"


def _merged(number: int, split: str, first: Sample, other_split: str, other: Sample) -> Sample:
    """An image has a row for each of its classes' masks. A repeated row adds nothing."""
    if (split, first.group) == (other_split, other.group):
        if set(other.masks) <= set(first.masks) and set(other.mask_classes) <= {
            *first.mask_classes
        }:
            return first
        if first.mask_classes and other.mask_classes:
            names = first.mask_classes + other.mask_classes
            return replace(first, more_masks=first.more_masks + other.masks, mask_classes=names)
    raise ValueError(
        f"{first.image.name} stands on line {number} too, with another mask, split or group. Keep "
        "one row, with `a.png|b.png` to join masks, or name each mask's class in a column `class`"
    )


def _check_splits(file: Path, rows: list[tuple[int, str, Sample]]) -> None:
    if not any(sample.mask for *_, sample in rows):
        raise UserError(f"{file} lists no image with a mask. Add a row for each.")
    blank = [number for number, split, _ in rows if split == UNSPLIT]
    if 0 < len(blank) < len(rows):
        raise UserError(
            f"{file}, line {blank[0]}, has no split, as {counted(len(blank), 'row')} in all. "
            "Give every row one, or none to have a share held out."
        )
    sides: dict[str, str] = {}
    for number, split, it in rows:
        if it.group and split != "test" and sides.setdefault(it.group, split) != split:
            raise UserError(
                f"{file}, line {number}: the group {it.group} both trains and validates, which "
                "flatters the score. Give it one split, or remove the column split or group."
            )


def _add_classes(description: Description, labelled: list[Sample], file: Path) -> None:
    """What names the classes lies beside the masks, above them, or beside the manifest."""
    if len(forms := {sample.form for sample in labelled}) > 1:
        raise UserError(f"{file} mixes kinds of labels ({some(sorted(forms))}). Keep to one.")
    folders = sorted({sample.required_mask().parent for sample in labelled})
    top = Path(os.path.commonpath([*folders, labelled[0].image.parent]))
    above = sorted({it for folder in folders for it in folder.parents if it.is_relative_to(top)})
    places = dict.fromkeys([*folders, *above, file.parent])
    near = [it for place in places for it in sorted(place.glob("[!.]*.*")) if it != file]
    if "coco" in forms:
        description.categories = coco.categories(labelled)
    elif "yolo" in forms:
        if not (found := yolo.files_among(near + sorted(top.parent.glob("*.y*ml")))):
            raise UserError(f"{file} lists YOLO labels. Put their data.yaml beside it.")
        description.categories = yolo.categories(found[0])
        description.other_files.append(found[0])
    elif cityscapes.has_masks([labelled[0].required_mask()]):
        cityscapes.add_classes(description)
    else:
        description.class_files = nnunet.files_among(near) or class_files_among(near)
        if forms != {"mask"}:
            named_by = labelme if "labelme" in forms else class_masks
            description.categories = named_by.categories(labelled)
