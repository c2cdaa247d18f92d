"""Filling a template. A page is one file that needs no network and no script."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from segaug.files import atomic_write


def write_page(path: Path, template: str, content: dict[str, Any]) -> None:
    templates = Environment(
        loader=PackageLoader("segaug.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        # A file's name may not be valid Unicode.
        file.write(templates.get_template(template).render(content).encode(errors="replace"))
