"""Images whose labels are spread over files: one for each class, or one for each further object."""

import re
from collections import defaultdict
from itertools import combinations

from segaug.data.detect.pairing import MANIFEST, Picture, stems_of, unmarked
from segaug.data.facts import MaskFacts, mask_facts
from segaug.data.formats.class_masks import read_binary
from segaug.data.sample import Sample
from segaug.data.splits import evenly_spaced
from segaug.data.words import MASK_WORDS, subject_of
from segaug.errors import UserError

_GAP = re.compile(r"[-_. ]+")
_NUMBER = re.compile(r"([-_ ]+|(?<=mask))\(?\d+\)?$")


def by_class(images: list[Picture], masks: list[Picture]) -> dict[Picture, dict[Picture, str]]:
    """Each image's masks with their classes, if all are like `rust/a`, `a_rust` or `a/rust`."""
    is_split = any(mask.split for mask in masks)
    owners = {(stem, it.split if is_split else ""): it for it in images for stem in stems_of(it)}
    shared = {(), *(subject_of((name,)) for image in images for name in image.folders)}
    found: dict[Picture, dict[Picture, str]] = defaultdict(dict)
    for count, mask in enumerate(masks if len({*owners.values()}) == len(images) else []):
        own = [name for name in mask.folders if subject_of((name,)) not in shared]
        stem, folder = mask.path.stem, own[-1] if own else ""
        cuts = [(stem[: it.start()], stem[it.end() :]) for it in _GAP.finditer(stem)]
        for start, rest in [(unmarked(mask.stem), folder), *cuts[::-1], (folder, stem)]:
            if image := owners.get((start.lower(), mask.split)) or owners.get((start.lower(), "")):
                if name := "_".join(it for it in _GAP.split(rest) if it.lower() not in MASK_WORDS):
                    found[image][mask] = rest if len(name) == len(rest) else name
                break
        if count == 20 and not found:
            break
    names = [name for named in found.values() for name in named.values()]
    # `batch1` and `batch2` are no classes, but `class1` and `class2` are.
    kinds = {subject_of((it if "class" in it.lower() else re.sub(r"\d", "", it),)) for it in names}
    fits = len(names) >= 0.9 * len(masks) and 2 <= len(kinds) <= max(2, len(names) / 2)
    return found if fits and _are_separate_classes(found) else {}


def further_objects(used: list[Picture], spare: list[Picture]) -> dict[Picture, list[Picture]]:
    """`a_mask_1` beside `a_mask`, where only some images have one."""
    firsts = {(mask.folders, mask.stem): mask for mask in used}
    found = defaultdict(list)
    for mask in spare:
        if first := firsts.get((mask.folders, _NUMBER.sub("", mask.stem))):
            found[first].append(mask)
    for first, others in found.items():
        if unmarked(first.stem) == first.stem or len(found) == len(used) > 1:
            raise UserError(
                f"{others[0].path} may add an object to {first.path}, or be another class or "
                f"opinion. Remove such files, or {MANIFEST}: `a.png|b.png` joins two masks, and "
                "a third column, class, gives each its own class."
            )
    return found


def _are_separate_classes(found: dict[Picture, dict[Picture, str]]) -> bool:
    """Black and white, and not the same objects twice, as two annotators would draw them."""
    chosen = evenly_spaced(list(found.values()), 8)
    samples = [Sample("", mask.path, mask.path) for masks in chosen for mask in masks]
    facts = [it for it in mask_facts(samples, None) if isinstance(it, MaskFacts)]
    if len(facts) < len(samples) or any(len(it.values) > 2 and not it.lossy for it in facts):
        return len(facts) < len(samples) and all(len(it.values) <= 2 for it in facts)
    shared = either = 0
    for masks in chosen:
        for a, b in combinations([read_binary(mask.path) for mask in list(masks)[:4]], 2):
            if a.shape == b.shape:
                shared, either = shared + (a & b).sum(), either + (a | b).sum()
    return shared <= 0.6 * either
