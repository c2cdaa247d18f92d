"""From YAML files, recipe names and `key=value` words to a checked config, and back."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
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
        # JSON escapes an emoji as two halves, which YAML would leave apart.
        text = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        return None if unquoted_null else text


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
        return build_config({}, overrides, None)
    path = _find(str(source))
    written = {"out": f"runs/{path.stem}"} | _dotted(read_yaml(path))
    if any(word.partition("=")[0].strip() == "train.minutes" for word in overrides):
        written.pop("train.steps", None)  # With both, the steps would count.
    return build_config(written, overrides, path)


def override(
    config: Config, overrides: Sequence[str] = (), settings: Mapping[str, Any] | None = None
) -> Config:
    """A copy of `config` with `key=value` overrides and `settings` applied."""
    return build_config(given_settings(config), overrides, None, settings)


def given_settings(config: Config) -> dict[str, Any]:
    """What was set and not left to a default, by keys such as `train.lr`."""
    return _dotted(config.model_dump(exclude_unset=True))


def to_yaml(config: Config) -> str:
    return yaml.safe_dump(_plain(config.model_dump()), sort_keys=False, allow_unicode=True)


def _plain(value: Any) -> Any:
    """Unlike pydantic's JSON mode, this keeps a path whose bytes are not UTF-8."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def read_yaml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise UserError(
            f"{path} is larger than 1 MiB, the limit for a config. Is it the right file?"
        )
    values = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(values, dict):
        raise UserError(f"{path} holds no settings. Write them as 'key: value', one on a line.")
    return values


def _find(source: str) -> Path:
    for path in (Path(source).expanduser(), RECIPES / f"{source}.yaml", RECIPES / source):
        if path.is_file():
            return path
    recipes = ", ".join(sorted(path.stem for path in RECIPES.glob("*.yaml")))
    raise UserError(f"{source} is neither a YAML file nor a recipe. The recipes are: {recipes}.")


def parse_yaml(text: bytes | str, origin: str) -> Any:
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


def build_config(
    written: Mapping[str, Any],
    overrides: Sequence[str],
    origin: Path | None,
    settings: Mapping[str, Any] | None = None,
) -> Config:
    """`written`, which came from the file `origin`, under `overrides` and then `settings`."""
    changes = _dotted(dict(map(_read_override, overrides))) | _dotted(settings or {})
    displaced = {
        f"data.{other}": None
        for key, others in DISPLACES.items()
        for other in others
        if changes.get(f"data.{key}") is not None
    }
    values: dict[str, Any] = {}
    for layer in (_dotted(written), displaced, changes):
        for key, value in layer.items():
            _assign(values, key, value)
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise UserError(_explain(error, origin, set(changes))) from None


def _read_override(word: str) -> tuple[str, Any]:
    key, equals, text = word.partition("=")
    if not equals:
        raise UserError(f"{word} is not a setting. Write key=value, such as train.steps=1000.")
    # Only lists and tables go through YAML: a path may hold '#' or ': '.
    return key.strip(), parse_yaml(text, key) if text.startswith(("[", "{")) else text


def _dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`{"train": {"lr": 1}}` as `{"train.lr": 1}`."""
    dotted = {}
    for key, value in settings.items():
        if "." in key or not isinstance(value, Mapping):
            dotted[key] = value
        else:
            dotted |= {f"{key}.{name}": inner for name, inner in value.items()}
    return dotted


def _assign(values: dict[str, Any], key: str, value: Any) -> None:
    *parents, name = key.split(".")
    for parent in parents:
        inner = values.get(parent)
        values[parent] = dict(inner) if isinstance(inner, dict) else {}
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
