"""Write docs/settings.md from the descriptions in segaug/config."""

from pathlib import Path

import yaml

from segaug.config import Config
from segaug.config.section import Section

PAGE = Path(__file__).parents[1] / "docs/settings.md"
INTRODUCTION = """\
# Commands and settings

| Command | Does |
|---|---|
| `segaug demo --out RUN` | Draws synthetic street scenes, then trains and evaluates on them |
| `segaug check [CONFIG] key=value…` | [Shows how data is read](data.md), and every bad file |
| `segaug pick IMAGES --count N …` | [What to label](training.md#choosing-what-to-label) |
| `segaug train [CONFIG] key=value…` | [Trains](training.md), or resumes |
| `segaug compare CONFIG key=value…` | [Compares variants](training.md#comparing-settings) |
| `segaug compare RUN OTHER_RUN` | [Tells which run is better](scores.md#comparing-two-runs) |
| `segaug evaluate RUN key=value…` | [Scores a run](scores.md) |
| `segaug review RUN` | [Finds bad labels](scores.md#reviewing-labels) |
| `segaug predict RUN IMAGES --out DIR` | [Writes masks or areas](inference.md#predict) |
| `segaug score PREDICTIONS data.root=…` | Scores any tool's saved predictions |
| `segaug export RUN --out FILE.onnx` | [Writes ONNX](inference.md#onnx) |

`--help` lists each command's options. `CONFIG` is a YAML file of at most 1 MiB, or a recipe's name.
`key=value` overrides any key below. Write a list as `0.75,1` or `[0.75,1]`, and no value as `none`.
A config that names no model gets [the default model](training.md#the-default-model), whose own
defaults come before those below.
"""


def rows(section, prefix):
    for name, field in type(section).model_fields.items():
        if not isinstance(getattr(section, name), Section):
            value = section.model_dump(mode="json")[name]
            default = yaml.safe_dump([value], default_flow_style=True).strip()[1:-1]
            shown = {"out": "`runs/NAME`"}.get(name, "" if value in (None, {}) else f"`{default}`")
            yield f"| `{prefix}{name}` | {shown} | {field.description} |"


def page():
    config = Config()
    groups = {"General": rows(config, "")}
    groups |= {name: rows(it, f"{name}.") for name, it in config if isinstance(it, Section)}
    lines = [INTRODUCTION]
    for title, group in groups.items():
        lines += [f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|", *group, ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
