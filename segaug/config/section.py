"""What all groups of settings share."""

import re
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _read_none(cls, values: Any) -> Any:
        """Read `none` as null only where null is allowed: elsewhere it is a word like any other."""
        if not isinstance(values, dict):
            return {} if values is None else values
        optional = {
            name
            for name, field in cls.model_fields.items()
            if type(None) in get_args(field.annotation)
        }
        return {
            name: None if name in optional and str(value).lower() in ("none", "null", "") else value
            for name, value in values.items()
        }


def as_list(value: Any) -> Any:
    """Let `0.5` and `0.5,1` stand for `[0.5]` and `[0.5, 1]`."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return [value] if isinstance(value, int | float) else value


def as_pair(value: Any) -> Any:
    """Let one number stand for two equal ones, and `360x480` for `[360, 480]`."""
    items = as_list(re.sub("[x×]", ",", value) if isinstance(value, str) else value)
    return items * 2 if isinstance(items, list) and len(items) == 1 else items


def from_text(value: Any) -> Any:
    """Type a config's text where no schema of ours does: in the arguments for other libraries."""
    if isinstance(value, list | tuple):
        return [from_text(item) for item in value]
    if isinstance(value, dict):
        return {key: from_text(item) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    if "," in value:
        return from_text(value.split(","))
    if re.fullmatch(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", value):
        return int(value) if value.strip(" +-").isdecimal() else float(value)
    return {"true": True, "false": False, "none": None, "null": None}.get(value.lower(), value)


Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=16, le=8192)]
Size = Annotated[tuple[Side, Side], BeforeValidator(as_pair)]
