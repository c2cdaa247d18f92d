"""What the names of folders and files say about their contents."""

import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from segaug.data.sample import UNSPLIT


def _word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SPLITS = {
    **dict.fromkeys(["train", "training", "trainval", "tr"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "eval", "dev"], "val"),
    **dict.fromkeys(["test", "testing", "ts"], "test"),
}
MASK_WORDS = _word_set(
    "mask masks label labels lbl ann anns anno annos annot annots annotation annotations gt gts "
    "groundtruth truth seg segs segmentation segmentations semantic semseg trimap trimaps "
    "target targets pixelmaps"
)
IMAGE_WORDS = _word_set(
    "image images img imgs jpeg jpg jpegimages rgb photo photos stills frame frames input inputs "
    "original originals raw sat"
)
OTHER_WORDS = _word_set(
    "visualization visualizations visualisation viz vis overlay overlays preview previews "
    "thumbnails object instance instances inst panoptic depth prediction predictions preds runs"
)
"""Of folders whose pictures are neither labelled images nor class masks."""
COLOR_WORDS = _word_set("color colors colour colours colored coloured rgb")

_GLUED = re.compile(r"\b(train|val|test|default)(annot|labels?|masks?|images?|set)\b")


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    """`JPEGImages` is jpeg and images, `train2017` train and 2017, `valannot` val and annot."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+", name)
    return tuple(_GLUED.sub(r"\1 \2", " ".join(words).lower()).split())


def is_split_word(text: str) -> bool:
    return text.lower() in _SPLITS


def split_named(name: str) -> str:
    """The split that one name speaks of, or `UNSPLIT`."""
    splits = {_SPLITS[word] for word in words_of(name) if word in _SPLITS}
    return splits.pop() if len(splits) == 1 else UNSPLIT


def split_of(parts: Iterable[str]) -> str:
    """The split of the innermost part of a path that names one."""
    return next(filter(None, map(split_named, reversed(list(parts)))), UNSPLIT)


def splits_under(top: Path, files: list[Path]) -> dict[Path, str]:
    """Each file's split, by the outermost folder below `top` that names one."""
    depth = len(top.parts)
    places = [path.parts[depth:-1] for path in files]
    named = {place: list(filter(None, map(split_named, place))) for place in set(places)}
    outer, inner = ({split for it in named.values() for split in it[k : k + 1]} for k in (0, 1))
    # `training_data/{train,val}` is a wrapper, but `dev1` in `train` is only a recording.
    level = int({"train"} < inner and (len(outer) == 1 or "val" not in outer))
    if "train" not in outer and any(subject_of(it) for it in named if not named[it]):
        # With no `train`, `test_track` beside `yard` is a recording too.
        named = {it: [split_named(name) for name in it if not subject_of((name,))] for it in named}
    splits = {
        place: ([*filter(None, it)][: level + 1] or [UNSPLIT])[-1] for place, it in named.items()
    }
    return {path: splits[place] for path, place in zip(files, places, strict=True)}


@lru_cache(maxsize=4096)
def subject_of(parts: tuple[str, ...]) -> tuple[str, ...]:
    """The words of a path that tell neither role nor split, such as a scene's name."""
    plain = MASK_WORDS | IMAGE_WORDS | COLOR_WORDS | _SPLITS.keys() | {"class", "dir"}
    return tuple(word for part in parts for word in words_of(part) if word not in plain)
