import json

import pytest
from scipy import stats

from segaug.errors import UserError
from segaug.training.comparing import choose_variants
from segaug.training.differences import Outcome, summarise


def outcomes(*values):
    return [Outcome(value, {"road": 2 * value, "absent": None}, 1.0) for value in values]


def test_differences_are_paired():
    base, steady, noisy = [0.1, 0.3, 0.2], [0.111, 0.309, 0.21], [0.2, 0.25, 0.21]
    summary = summarise(
        {"base": outcomes(*base), "steady": outcomes(*steady), "noisy": outcomes(*noisy)}
    )
    _, first, second = summary["variants"]
    assert first["interval"] == pytest.approx(
        list(stats.ttest_rel(steady, base).confidence_interval())
    )
    assert first["class_differences"] == {"road": pytest.approx(0.02), "absent": None}
    assert (first["within_noise"], second["within_noise"]) == (False, True)


def test_one_seed_proves_nothing():
    assert summarise({"a": outcomes(0.1), "b": outcomes(0.9)})["variants"][1]["within_noise"]


def test_variants(configure):
    assert list(choose_variants(configure(), None, [])) == ["plain", "cutmix", "isda", "both"]
    assert choose_variants(configure(), None, ["a:", "b: seed=1 train.lr=2"])["b"] == [
        "seed=1",
        "train.lr=2",
    ]
    with pytest.raises(UserError, match="at least two variants"):
        choose_variants(configure(), "train.lr=1", [])


def test_the_command_reports_and_resumes(words, segaug_command, tmp_path):
    command = ["compare", *words, "--seeds", 2, "--sweep", "train.lr=0.001,0.01"]
    result = segaug_command(*command)
    assert "95% interval" in result.stdout, result.stderr
    folder = tmp_path / "run"
    summary = json.loads((folder / "comparison.json").read_text())
    metrics = json.loads((folder / "train.lr=0.01/seed-1/metrics.json").read_text())
    assert summary["variants"][1]["runs"][1] == metrics["miou"]
    assert (folder / "comparison.png").stat().st_size

    written = {path: path.stat().st_mtime_ns for path in folder.rglob("log.jsonl")}
    assert segaug_command(*command, "--jobs", 1).returncode == 0
    assert len(written) == 4
    assert written == {path: path.stat().st_mtime_ns for path in written}
