import json
import shutil

import pytest
from PIL import Image
from scipy import stats

from segaug.data.synthetic import draw_dataset
from segaug.errors import UserError
from segaug.training import train
from segaug.training.comparing import choose_variants, compare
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


def test_a_diverging_variant_leaves_the_others_reported(words, segaug_command, tmp_path):
    sweep = ["--sweep", "train.lr=0.001,1e30,0.01", "train.optimizer=sgd"]
    result = segaug_command("compare", *words, "--seeds", 1, "--jobs", 1, *sweep)
    assert result.returncode == 1
    assert "train.lr=1e30 failed at seed 0: The loss has not been finite" in result.stderr
    summary = json.loads((tmp_path / "run/comparison.json").read_text())
    assert [it["name"] for it in summary["variants"]] == ["train.lr=0.001", "train.lr=0.01"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model.encoder=tu-resnet_18", "b: model.encoder cannot be"),
        ("train.augment=Flipp", "b: train.augment cannot take"),
        ("data.root={other}", "b would be scored on other images than a"),
    ],
)
def test_a_faulty_variant_stops_it_at_the_start(configure, tmp_path, change, message):
    draw_dataset(tmp_path / "other", train=2, val=2, size=(50, 70))
    with pytest.raises(UserError, match=message):
        compare(configure(), {"a": [], "b": [change.format(other=tmp_path / "other")]}, [0])
    assert not list(tmp_path.rglob("log.jsonl"))


def test_data_that_changed_between_two_calls_is_refused(configure, scenes, tmp_path):
    root = shutil.copytree(scenes, tmp_path / "data")
    train(configure(f"data.root={root}", f"out={tmp_path}/run/a/seed-0"))
    Image.new("RGB", (70, 50)).save(next(root.glob("leftImg8bit/val/*/*.png")))
    with pytest.raises(UserError, match="replaced"):
        compare(configure(f"data.root={root}"), {"a": [], "same": []}, [0])


def test_a_users_own_summary_is_never_replaced(configure):
    configure().out.mkdir()
    (configure().out / "comparison.json").write_text("[1]")
    with pytest.raises(UserError, match="will not be replaced"):
        compare(configure(), {"a": [], "b": []}, [0])
