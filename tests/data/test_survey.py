import numpy as np
import pytest

from segaug.data import check_dataset, facts, io

EYE = np.eye(4, dtype=np.uint8)


def test_every_bad_file_is_listed_in_one_pass(folder):
    for n in range(6):
        folder.pair(n, EYE)
    stray = EYE.copy()
    stray[0, 1] = 89
    folder.put("masks/0.png", stray)
    folder.put("masks/1.png", EYE[:2])
    folder.put("masks/2.png", "not a picture")
    folder.put("images/10.jpg")
    cut = folder.root / "images/3.jpg"
    cut.write_bytes(cut.read_bytes()[:-20])
    problems = check_dataset(folder.open("data.classes=[a,b]")).problems
    assert len(problems) == 5
    for words in (
        "0.png holds the value 89 (1 pixel), but the classes are 0 to 1 and 255 is ignored",
        f"1.jpg is 4×4 (width×height), but its mask in {folder.root}/masks/1.png is 4×2",
        "2.png cannot be read",
        "3.jpg cannot be read",
        "10.jpg has no mask",
    ):
        assert any(words in problem for problem in problems)


def test_only_changed_files_are_read_again(folder, monkeypatch):
    for n in range(3):
        folder.pair(n, EYE)
    check_dataset(folder.open())
    opened, open_mask = [], io.open_mask
    monkeypatch.setattr(
        io, "open_mask", lambda *place: opened.append(place[0]) or open_mask(*place)
    )
    monkeypatch.setattr(facts, "read_bands", opened.append)
    changed = folder.put("masks/1.png", EYE * 0)
    assert check_dataset(folder.open()).pixels.tolist() == [40, 8]
    assert opened == [changed]


@pytest.mark.parametrize("blocker", ["cache", "cache/checked-3.sqlite"])
def test_an_unusable_memory_changes_nothing(folder, monkeypatch, blocker):
    folder.pair("a", EYE)
    folder.put(blocker, "neither a folder nor a database" * 10)
    monkeypatch.setenv("SEGAUG_CACHE", str(folder.root / "cache"))
    assert check_dataset(folder.open()).pixels.tolist() == [12, 4]
