"""Which samples are so alike that they must stay on one side of a held-out share."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from segaug.data.facts import ImageFacts, image_facts
from segaug.data.sample import Sample
from segaug.data.splits import evenly_spaced

_PAIRS = 24
_LAST_NUMBER = re.compile(r"(.*?)(\d*)\D*")


def photograph(sample: Sample) -> str:
    """Roboflow's augmented copies of one photograph differ only after ".rf."."""
    return sample.name.partition(".rf.")[0]


def find_groups(
    samples: list[Sample], classes: list[set[int]], same: Mapping[Path, str], share: float
) -> tuple[list[str], str | None]:
    """Each sample's group, and why, if that is not its image alone.

    `classes` are those that each sample shows; `same` has one text for all copies of a file.
    """
    own = [photograph(sample) for sample in samples]
    if any(sample.group for sample in samples):
        groups = [sample.group or name for sample, name in zip(samples, own, strict=True)]
        reason = "Each of the manifest's groups stays on one side."
    elif any(sample.page is not None for sample in samples):
        groups, reason = [sample.file_name for sample in samples], "Each stack stays on one side."
    else:
        groups, reason = _series(samples, classes, share) or (own, "")
    if len(set(groups)) == 1 < len(samples):
        count, order = round(1 / share), sorted(range(len(samples)), key=lambda k: _frame(own[k]))
        for place, k in enumerate(order):
            groups[k] = f"stretch {place * count // len(samples) + 1} of {count}"
        reason = "The images are one series, so stretches of neighbours stay on one side."
    joined = _with_copies(groups, [(same[sample.image], sample.page) for sample in samples])
    return joined if len(set(joined)) > 1 else groups, reason or None


def _series(
    samples: list[Sample], classes: list[set[int]], share: float
) -> tuple[list[str], str] | None:
    """Folders, where there are enough; else clips, where numbered neighbours look alike."""
    places = [sample.image.parts[:-1] for sample in samples]
    depth = len(Path(os.path.commonpath([Path(*place) for place in set(places)])).parts)
    folders = ["/".join(place[depth:]) or "." for place in places]
    frames = [_frame(sample.image.stem) for sample in samples]
    clips = ["/".join([*at[depth:], name]) for at, (name, _) in zip(places, frames, strict=True)]

    def are_sources(groups: list[str]) -> bool:
        """Groups with a class of their own may sort the images by kind instead."""
        shown = {
            (at, label) for at, labels in zip(groups, classes, strict=True) for label in labels
        }
        return 1 not in Counter(label for _, label in shown).values()

    if 1 / share <= len(set(folders)) < len(samples) and are_sources(folders):
        return folders, "Each folder may be one clip, scene or patient, so it stays on one side."
    for groups in [clip.rstrip("/_-. (") or "." for clip in clips], folders:
        order = [k for *_, k in sorted(zip(groups, frames, range(len(samples)), strict=True))]
        pairs = [(a, b) for a, b in pairwise(order) if groups[a] == groups[b]]
        is_long = 2 * len(pairs) >= len(samples) >= (4 if len(set(groups)) > 1 else 20)
        if is_long and _likeness(samples, pairs) < (0.7 if are_sources(groups) else 0.25):
            return groups, "Numbered neighbours look alike, so each clip stays on one side."
    return None


def _frame(stem: str) -> tuple[str, int]:
    """`clip3_` and 12 for `clip3_0012`."""
    match = _LAST_NUMBER.fullmatch(stem)
    return (match[1], int(match[2])) if match and match[2] else (stem, 0)


def _likeness(samples: list[Sample], pairs: list[tuple[int, int]]) -> float:
    """How far apart the images of a pair are, as a share of how far apart any two are."""
    chosen = [samples[k] for pair in evenly_spaced(pairs, _PAIRS) for k in pair]
    facts = [it for it in image_facts(chosen) if isinstance(it, ImageFacts)]
    if len(facts) < len(chosen):
        return 1
    looks = np.array(
        [np.frombuffer(bytes.fromhex(it.thumbnail), np.float16) for it in facts], float
    )
    distances = np.linalg.norm(looks[::2, None] - looks[None, 1::2], axis=2)
    apart = distances[~np.eye(len(distances), dtype=bool)].mean()
    return float(np.median(distances.diagonal()) / apart) if apart else 1


def _with_copies(groups: list[str], contents: Sequence[object]) -> list[str]:
    """Join the groups that share an image, under the least of their names."""
    leader: dict[str, str] = {}

    def root(group: str) -> str:
        while group in leader:
            leader[group] = leader.get(leader[group], leader[group])
            group = leader[group]
        return group

    first: dict[object, str] = {}
    for group, content in zip(groups, contents, strict=True):
        one, other = sorted([root(first.setdefault(content, group)), root(group)])
        if one != other:
            leader[other] = one
    return [root(group) for group in groups]
