"""Class lists and colour tables, as labelling tools and people save them."""

import csv
import re
from pathlib import Path
from typing import Any, NamedTuple

from segaug.config.data import as_raw_value
from segaug.config.reading import parse_yaml
from segaug.data.io import read_text
from segaug.errors import UserError

_MAX_BYTES = 1 << 20
_FILE_NAME = re.compile(
    r"[_ -]*(class(es)?|labels?|categories|colou?rs?|palette|legend|objectinfo)"
    r"([_ -]*(names?|colou?rs?|dict|map|mapping|list|table|ids?|labels|seg|rgb|to|\d+))*"
    r"\.(txt|csv|tsv|names|json|ya?ml)",
    re.IGNORECASE,
)
_COLUMNS = {
    "name": r"((class|label|category|object) ?)?names?|class(es)?|labels?|category|title",
    "value": r"((class|label|category|pixel|mask|gr[ae]y) ?)?(id|idx|index|value|number)",
    "color": r"(colou?r|rgb|hex)( ?(rgb|hex|code|values?))?",
    "red": "r|red",
    "green": "g|green",
    "blue": "b|blue",
}
_GAP = r"[\s,;:=|]+"
_NAME, _VALUE = r"(?P<name>.*?\S)", r"(?P<value>-?\d+)"
_COLOR = rf"[(\[]?(?P<color>#[0-9a-fA-F]{{6}}|\d+{_GAP}\d+{_GAP}\d+)[)\]]?"
_LINE_FORMS = [
    re.compile(form + r"[\s,;:]*")
    for form in (
        rf"{_NAME}:{_COLOR}:.*:.*",  # CVAT's labelmap.txt.
        _GAP.join([_VALUE, _COLOR, _NAME]),
        _GAP.join([_COLOR, _NAME]),
        _GAP.join([_VALUE, _NAME, _COLOR]),
        _GAP.join([_NAME, _COLOR]),
        rf"{_VALUE}[.)]?{_GAP}{_NAME}",
        rf"{_NAME}\s*[,;:=|\t]\s*{_VALUE}",  # Not a space alone: "type 2" is a name.
    )
]


class Row(NamedTuple):
    name: str
    value: int | None = None
    color: str | None = None


def class_files_among(files: list[Path]) -> list[Path]:
    return [path for path in files if _FILE_NAME.fullmatch(path.name)]


def read_class_file(path: Path) -> list[Row]:
    if not path.is_file():
        raise UserError(f"data.classes: {path} is not a file. Give one, or a list: [road,car].")
    if path.stat().st_size > _MAX_BYTES:
        raise UserError(f"{path} is over 1 MiB, the limit for a class file. Set data.classes.")
    text = read_text(path)
    is_tree = path.suffix.lower() in (".json", ".yaml", ".yml")
    tree = parse_yaml(text.replace("\t", " "), str(path)) if is_tree else None
    try:
        rows = _from_tree(tree) if is_tree else _from_text(text, path.suffix.lower() != ".txt")
        if not rows:
            raise ValueError("it names no class")
    except (ValueError, csv.Error, RecursionError) as error:
        raise UserError(
            f"{path} is not a class list: {error}. Write one class on a line, as `name`, "
            "`value name` or `R G B name`, or give another file as data.classes."
        ) from None
    return rows


def _from_text(text: str, is_table: bool) -> list[Row]:
    numbered = enumerate(map(str.strip, text.splitlines()), start=1)
    lines = {n: line for n, line in numbered if line.strip(',;\t" ') and not _is_comment(line)}
    for number, line in list(lines.items())[:10]:  # A title may stand above the header.
        for delimiter in "\t;,| ":
            columns = [_column(cell) for cell in _cells(line, delimiter)]
            if "name" in columns and len(set(columns) - {None}) > 1:
                body = {n: _cells(row, delimiter) for n, row in lines.items() if n > number}
                return [_row(_fields(columns, row), f"line {n}") for n, row in body.items()]
    lines = {n: line.replace('"', "") for n, line in lines.items()}
    for form in _LINE_FORMS:
        matches = {n: form.fullmatch(line) for n, line in lines.items()}
        if 2 * sum(map(bool, matches.values())) > len(lines):
            if odd := [n for n, match in matches.items() if not match]:
                raise ValueError(f"line {odd[0]} ({lines[odd[0]]:.60}) is unlike the others")
            return [_row(match.groupdict(), f"line {n}") for n, match in matches.items() if match]
    names = [line.strip(",; \t") for line in lines.values()]
    if len(names) == 1:
        names = re.split(r"\s*[,;\t]\s*", names[0])
    # Forms and page layouts have classes called `title`, `name` or `label`.
    plausible = ("title",) if is_table else ("title", "name", "label", "category")
    role = _column(names[0]) if names and names[0].lower() not in plausible else None
    has_header = role == "name" or (role == "value" and all(map(str.isdecimal, names[1:])))
    return [Row(name) for name in names[has_header:]]


def _is_comment(line: str) -> bool:
    return line.startswith("#") and not re.match(r"#[0-9a-fA-F]{6}\b", line)


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _column(heading: str) -> str | None:
    plain = re.sub(r"[\s_-]+", " ", heading).strip().lower()
    return next((role for role, form in _COLUMNS.items() if re.fullmatch(form, plain)), None)


def _fields(columns: list[str | None], cells: list[Any]) -> dict[str, Any]:
    if any(cells[len(columns) :]):
        raise ValueError(f"the row {cells!r:.80} has more cells than the header")
    fields: dict[str, Any] = dict.fromkeys(filter(None, columns))
    for column, cell in zip(columns, cells, strict=False):
        # In `label,name` the label is a number.
        if column == "name" and columns.count("name") > 1 and str(cell).strip().isdecimal():
            column = "value"
        if column and fields.get(column) is None:
            fields[column] = cell
    return fields


def _from_tree(tree: Any) -> list[Row]:
    if isinstance(tree, dict):
        for key in ("classes", "labels", "categories", "names"):
            if isinstance(tree.get(key), list | dict):
                return _from_tree(tree[key])
        rows = [_from_entry(key, value) for key, value in tree.items()]
        return sorted(rows, key=lambda row: row.value or 0)  # A table's keys have no order.
    if isinstance(tree, list):
        return [_from_entry(None, entry) for entry in tree]
    raise ValueError("it holds neither a list nor a table")


def _from_entry(key: str | None, entry: Any) -> Row:
    fields: dict[str, Any] = {}
    for part in (key, entry):
        if isinstance(part, dict):
            fields |= _fields([_column(name) for name in part], list(part.values()))
        elif isinstance(part, list) or (part and part.startswith("#")):
            fields["color"] = part
        elif part is not None:
            is_value = key and ("name" in fields or re.fullmatch(r"-?\d+", _plain_numbers(part)))
            fields["value" if is_value else "name"] = part
    return _row(fields, f"the entry {key or entry!r:.60}")


def _row(fields: dict[str, Any], place: str) -> Row:
    if isinstance(fields.get("name"), list | dict):
        raise ValueError(f"{place} has a list or a table in place of a name")
    name, value, color = str(fields.get("name") or "").strip(), None, None
    if not name or re.search(r"[\x00-\x08\x0e-\x1f]", name):
        raise ValueError(f"{place} has no name, or one with control characters")
    if "value" in fields:
        number = as_raw_value(_plain_numbers(fields["value"]))
        if not isinstance(number, int) or number > 65535:
            raise ValueError(f"{place} has {fields['value']!r} in place of a mask value")
        value = number
    written = fields.get("color")
    if "red" in fields:
        written = [fields.get(channel) for channel in ("red", "green", "blue")]
    if written is not None:
        digits = str(written).strip().removeprefix("#")
        is_hex = re.fullmatch(r"[0-9a-fA-F]{6}", digits)
        channels = re.findall(r"[-\d.]+", _plain_numbers(digits))
        color = str(as_raw_value(f"#{digits}" if is_hex else " ".join(channels)))
        if not color.startswith("#"):
            raise ValueError(f"{place} has {written!r} in place of a colour")
    return Row(name, value, color)


def _plain_numbers(cell: Any) -> str:
    """`128` for the `128.0` or `1.28E+02` of a spreadsheet."""
    number = r"\d+(\.\d+)?E\+\d\d?\b|\d+\.\d+"
    return re.sub(number, lambda it: f"{float(it[0]):g}", str(cell).strip(), flags=re.IGNORECASE)
