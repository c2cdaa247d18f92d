"""The examples, the manual's code and the analyses run, and do what they say."""

import ast
import re
import runpy
import shutil
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from PIL import Image

import segaug

ROOT = Path(__file__).parents[1]
NOT_LOOPS = {ROOT / "examples/shapes.py", ROOT / "examples/own_network.py"}
EXAMPLES = sorted(set((ROOT / "examples").glob("*.py")) - NOT_LOOPS)
NEEDS = {
    "hugging_face_trainer": "accelerate",
    "lightning_module": "lightning",
    "monai_3d": "monai",
    "segformer": "transformers",
}


@pytest.fixture(autouse=True)
def offline_and_elsewhere(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("ignore:::lightning", "ignore:.*pin_memory")
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_learns(example, monkeypatch, capsys):
    if not find_spec(needed := NEEDS.get(example.stem, "torch")):
        pytest.skip(f"needs {needed}")
    monkeypatch.syspath_prepend(example.parent)
    runpy.run_path(str(example), run_name="__main__")
    printed = capsys.readouterr().out
    before, after = map(float, re.search(r"(\S+) before, (\S+) after", printed).groups())
    assert before < 0.5
    assert after > 0.65
    assert float(re.search(r"largest ISDA shift: (\S+)", printed)[1]) > 0


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_uses_public_names_alone(example):
    for node in ast.walk(ast.parse(example.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.module.startswith("segaug")
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "segaug":
            assert node.attr in segaug.__all__


@pytest.mark.parametrize("page", ["docs/library.md", "README.md"])
def test_the_code_of_a_page_runs(page):
    """The README may use `model`, `loader` and `optimiser` without making them."""
    given = {}
    if page == "README.md":
        exec(python_blocks("docs/library.md")[0], given)
    names = {name: given[name] for name in ("model", "loader", "optimiser") if given}
    for block in python_blocks(page):
        exec(compile(block, page, "exec"), names)


def test_the_page_on_training_from_python_runs():
    shutil.copytree(ROOT / "tests/fixtures/format-1/data", "my-data")
    names = {}
    for block in python_blocks("docs/python.md"):
        exec(compile(block, "docs/python.md", "exec"), names)
    assert names["labels"].shape == (64, 64)


def test_the_example_with_a_network_of_ones_own(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["own_network.py", str(ROOT / "tests/fixtures/format-1/data")])
    assert runpy.run_path(str(ROOT / "examples/own_network.py"))["model"].metrics["miou"] > 0.7
    assert "Predicted [(32, 40), " in capsys.readouterr().out


def python_blocks(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bound", {"every": 2}),
        ("explicit", {"seeds": 2}),
        ("strength", {"seeds": 2}),
        ("activations", {"seeds": 1}),
        ("features", {}),
    ],
)
def test_an_analysis_draws_its_picture(name, options, tmp_path):
    import_module(f"tools.analyses.{name}").main(steps=4, out=tmp_path, **options)
    committed = Image.open(ROOT / f"docs/pictures/{name}.png")
    assert Image.open(tmp_path / f"{name}.png").size == committed.size


def test_the_comparison_of_the_forms_prints_a_row_for_each(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "tools")
    tool, labels = import_module("loss_forms"), torch.randint(11, (4, 6, 6))
    data = torch.nn.functional.one_hot(labels).movedim(3, 1).float(), labels
    tool.compare(data, data, seeds=2, steps=3)
    rows = capsys.readouterr().out.splitlines()[3:]
    assert [row.count(" to ") for row in rows] == [0, 1, 2, 2, 2]
