"""Splits given as lists of names, such as Pascal VOC's `ImageSets/Segmentation/train.txt`."""

import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

from segaug.data.io import read_text
from segaug.data.listing import PICTURE_SUFFIXES, comparable
from segaug.data.sample import UNSPLIT, Sample
from segaug.data.words import split_named, words_of
from segaug.errors import UserError
from segaug.formatting import counted, some


def split_lists_among(files: list[Path]) -> dict[str, Path]:
    """The list of each split."""
    texts = [path for path in files if path.suffix.lower() in (".txt", ".lst")]
    if any("ImageSets" in path.parts[-3:] for path in texts):
        # The other folders of ImageSets list the images of other tasks.
        texts = [path for path in texts if path.parent.name in ("Segmentation", "ImageSets")]
        named = {path: split_named(path.stem) or path.stem for path in texts}
    else:
        texts = [path for path in texts if len(set(words_of(path.stem)) - {"list", "ids"}) == 1]
        named = {path: split for path in texts if (split := split_named(path.stem))}
    # The shortest name wins: train.txt over trainval.txt and train_aug.txt.
    lists = {named[path]: path for path in sorted(named, key=lambda path: -len(path.name))}
    if "train" not in lists and "default" in lists:  # CVAT's name for a task without subsets.
        lists[UNSPLIT] = lists.pop("default")
    return lists


def split_by_lists(
    samples: list[Sample], lists: dict[str, Path], notes: list[str]
) -> dict[str, list[Sample]]:
    by_stem = defaultdict(list)
    for sample in samples:
        by_stem[comparable(sample.image.stem)].append(sample)
    splits = {}
    for split, path in lists.items():
        lines = [line.strip() for line in read_text(path).splitlines()]
        found = {line: _named(line, by_stem) for line in lines if line and line[0] != "#"}
        missing = [line for line, sample in found.items() if sample is None]
        if missing and split in ("train", "val", UNSPLIT) and len(missing) == len(found):
            raise UserError(f"{path} lists {some(missing)}, but no image has such a name.")
        if missing:
            notes.append(f"{path} lists {counted(len(missing), 'missing image')}: {some(missing)}.")
        if members := list(dict.fromkeys(filter(None, found.values()))):
            splits[split] = members
    if not splits:
        return {UNSPLIT: samples}
    notes.append(f"The splits come from {some([path.name for path in lists.values()], limit=5)}.")
    if both := set(splits.get("train", [])) & set(splits.get("val", [])):
        splits["train"] = [s for s in splits["train"] if s not in both] or splits["train"]
        notes.append(f"{counted(len(both), 'image')} in both lists count for validation.")
    listed = {sample for members in splits.values() for sample in members}
    if len(listed) < len(samples):
        notes.append(f"Left out: {counted(len(samples) - len(listed), 'image')} in no list.")
    return splits


def _named(line: str, by_stem: dict[str, list[Sample]]) -> Sample | None:
    """A line is a name, which may hold spaces, or begins with one."""
    for text in (line, re.split(r"[\s,]", line)[0]):
        path = PurePosixPath(text.replace("\\", "/").strip('"').lstrip("./"))
        path = path.with_suffix("") if path.suffix.lower() in PICTURE_SUFFIXES else path
        found = by_stem.get(comparable(path.name), [])
        if found[1:]:
            found = [
                s for s in found if s.image.with_suffix("").parts[-len(path.parts) :] == path.parts
            ]
        if found:
            return found[0]
    return None
