"""From YAML files, recipe names and `key=value` words to a checked config, and back."""

import difflib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from segaug.config.data import DISPLACES
from segaug.config.root import Config
from segaug.config.section import Section
from segaug.errors import UserError

MAX_CONFIG_BYTES = 1 << 20
_PACKAGE = Path(__file__).parents[1]
# A wheel holds the recipes inside the package, a checkout beside it.
RECIPES = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


class _TextLoader(yaml.BaseLoader):
    """Leaves scalars as text for the schema to type, so `1e-4` is a number and `no` a name."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        # Nested aliases would let a few lines grow past any size limit.
        if self.check_event(yaml.AliasEvent):
            node = super().compose_node(parent, index)
            if node is not None and len(list(_leaves(node, limit=1000))) >= 1000:
                raise yaml.MarkedYAMLError(None, None, "an alias is too large", node.start_mark)
            return node
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} stands twice", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_scalar(self, node: Any) -> Any:
        unquoted_null = node.style is None and node.value in ("", "~", "null")
        return None if unquoted_null else node.value


def _leaves(node: yaml.Node, limit: int) -> Iterator[yaml.Node]:
    pending = [node]
    for _ in range(limit):
        if not pending:
            return
        yield (current := pending.pop())
        if isinstance(current, yaml.MappingNode):
            pending += [value for _, value in current.value]
        elif isinstance(current, yaml.SequenceNode):
            pending += current.value


def load_config(source: str | Path | None = None, overrides: Sequence[str] = ()) -> Config:
    """Read a YAML file or a recipe by name, then apply `key=value` overrides."""
    if source is None:
        return _build({}, overrides, origin=None)
    path = _find(str(source))
    return _build({"out": f"runs/{path.stem}"} | read_yaml(path), overrides, origin=path)


def override(config: Config, overrides: Sequence[str]) -> Config:
    """A copy of `config` with `key=value` overrides applied."""
    return _build(config.model_dump(mode="json"), overrides, origin=None)


def to_yaml(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def read_yaml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise UserError(
            f"{path} is larger than 1 MiB, the limit for a config. Is it the right file?"
        )
    values = _parse(path.read_bytes(), str(path))
    if not isinstance(values, dict):
        raise UserError(f"{path} holds no settings. Write them as 'key: value', one on a line.")
    return values


def _find(source: str) -> Path:
    for path in (Path(source).expanduser(), RECIPES / f"{source}.yaml", RECIPES / source):
        if path.is_file():
            return path
    recipes = ", ".join(sorted(path.stem for path in RECIPES.glob("*.yaml")))
    raise UserError(f"{source} is neither a YAML file nor a recipe. The recipes are: {recipes}.")


def _parse(text: bytes | str, origin: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        mark, remedy = error.problem_mark, "Write YAML: 'key: value', indented with spaces."
        if mark and "\xa0" in (mark.buffer or ""):
            remedy = "Replace its no-break spaces, which pasting often brings, by plain ones."
        line = f", line {mark.line + 1}" if mark else ""
        raise UserError(f"{origin}{line}: {error.problem}. {remedy}") from None
    except yaml.YAMLError:
        raise UserError(f"{origin} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise UserError(f"{origin} is nested too deeply to be a config.") from None


def _build(written: dict[str, Any], overrides: Sequence[str], origin: Path | None) -> Config:
    values: dict[str, Any] = {}
    for key, value in written.items():
        _assign(values, key, value)
    overridden = {word.partition("=")[0].strip() for word in overrides}
    for key, displaced in DISPLACES.items():
        if f"data.{key}" in overridden:
            _assign(values, "data", dict.fromkeys(displaced))
    for word in overrides:
        key, equals, text = word.partition("=")
        if not equals:
            raise UserError(f"{word} is not a setting. Write key=value, such as train.steps=1000.")
        # Only lists and tables go through YAML: a path may hold '#' or ': '.
        _assign(values, key.strip(), _parse(text, key) if text.startswith(("[", "{")) else text)
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise UserError(_explain(error, origin, overridden)) from None


def _assign(values: dict[str, Any], key: str, value: Any) -> None:
    *parents, name = key.split(".")
    if not parents and isinstance(value, dict) and value:
        for inner_key, inner_value in value.items():
            _assign(values, f"{key}.{inner_key}", inner_value)
        return
    for parent in parents:
        if not isinstance(values.get(parent), dict):
            values[parent] = {}
        values = values[parent]
    values[name] = value


def all_keys(section: type[Section] = Config, prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from all_keys(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


def _explain(error: ValidationError, origin: Path | None, overridden: set[str]) -> str:
    keys = list(all_keys())
    problems: dict[str, str] = {}
    for problem in error.errors():
        key = ".".join(map(str, problem["loc"][:2]))
        value = problem["input"]
        if problem["type"] == "extra_forbidden" and len(problem["loc"]) <= 2:
            if isinstance(value, dict) and value:
                key += f".{next(iter(value))}"
            nearest = [known for known in keys if known.endswith(f".{key.split('.')[-1]}")]
            nearest = difflib.get_close_matches(key, nearest or keys, n=1, cutoff=0)
            text = f"{key} is not a setting. Did you mean {nearest[0]}?"
        elif problem["type"] == "model_type" and "." not in key:
            inner = ", ".join(known for known in keys if known.startswith(f"{key}."))
            text = f"{key} is a group of settings. Set one of {inner}."
        elif value is None:
            text = f"{key} has no value. Give it one, or leave the key out."
        else:
            reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
            text = (
                f"{key} cannot be {value!r:.80}: {reason}." if "." in key or key in keys else reason
            )
        # Of a union's complaints the last is kept: it is that of its most general form.
        problems[key] = text if origin is None or key in overridden else f"{origin}: {text}"
    return "\n".join(problems.values())
