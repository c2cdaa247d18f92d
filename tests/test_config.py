import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from segaug.config import load_config, to_yaml
from segaug.errors import UserError


def from_text(tmp_path, text, *overrides):
    (tmp_path / "my.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(tmp_path / "my.yaml", overrides)


@pytest.mark.parametrize(
    "text",
    [
        "train:\n  lr: 1e-4\n  crop: [64, 96]\nisda:\n  memory: null\n",
        "\ufefftrain:\r\n  lr: '0.0001'\r\n  crop: 64x96\r\nisda: {memory: None}\r\nmix:\r\n",
        "train.lr: 1e-4\ntrain:\n  crop: 64, 96\nisda.memory: ~\n",
        "train: {lr: 1.0E-4, crop: [64, 96]}\nisda: {memory: none}".encode("utf-16"),
    ],
)
def test_spellings(tmp_path, text):
    config = from_text(tmp_path, text)
    assert (config.train.lr, config.train.crop, config.isda.memory) == (1e-4, (64, 96), None)


def test_overrides_win_and_text_stays_text(tmp_path):
    config = from_text(tmp_path, "seed: 1\ndata: {classes: [no, 010]}", "seed=2", "out=a: b #1")
    assert (config.seed, config.out.name, config.data.classes) == (2, "a: b #1", ["no", "010"])
    assert from_text(tmp_path, to_yaml(config)) == config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "trian: {steps: 3}",
            r"my\.yaml: trian\.steps is not a setting. Did you mean train\.steps",
        ),
        ("steps: 3", r"Did you mean train\.steps"),
        ("train: {crop: 0}", r"train\.crop cannot be '0'"),
        ("train: {lr: nan}", r"train\.lr"),
        ("seed: 1\nseed: 2", "line 2: seed stands twice"),
        ("train:\n\tlr: 1", "line 2"),
        ("", "holds no settings"),
        ("seed:", "seed has no value"),
        ("seed: 1\nout:\xa0a\nb: c", "no-break spaces"),
        ("a: &a [" + "1, " * 1000 + "]\nb: *a", "alias is too large"),
        (b"out: caf\xe9", "UTF-8"),
        pytest.param("#" * 2**21, "1 MiB", id="huge"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        from_text(tmp_path, text)


def test_an_unknown_recipe_lists_the_known_ones():
    with pytest.raises(UserError, match="camvid-cpu"):
        load_config("camvid-cup")


def test_a_config_error_is_one_message_and_needs_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "segaug", "train", "isda.strenght=1"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.endswith(
        "error: isda.strenght is not a setting. Did you mean isda.strength?\n"
    )
    assert "torch" not in result.stderr


def test_the_settings_page_is_current():
    tool = runpy.run_path(str(Path(__file__).parents[1] / "tools/settings_page.py"))
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["page"]()
