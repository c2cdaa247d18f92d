"""nnU-Net's raw layout, for 2D files: `imagesTr/case_0000.png`, `labelsTr/case.png`."""

import json
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from segaug.data.io import read_text
from segaug.data.listing import pictures_among
from segaug.data.sample import UNSPLIT, Description, Sample
from segaug.errors import UserError
from segaug.formatting import counted, some

_CHANNEL = re.compile(r"(.+)_(\d{4})")


def files_among(files: list[Path]) -> list[Path]:
    """Each `dataset.json` beside an `imagesTr` whose names end in a channel's number."""
    return [
        path
        for path in files
        if path.name == "dataset.json" and any(path.parent.glob("imagesTr/*_0000.*"))
    ]


def describe(file: Path, files: list[Path]) -> Description:
    channels, pictures = _channel_count(file), pictures_among(files)
    splits: dict[str, list[Sample]] = {}
    notes = [f"Layout: nnU-Net, from {file}."]
    for split, ending in ((UNSPLIT, "Tr"), ("test", "Ts")):
        images, masks = (
            [path for path in pictures if path.parent == folder]
            for folder in (file.parent / f"{kind}{ending}" for kind in ("images", "labels"))
        )
        by_case = {mask.stem: mask for mask in masks}
        for sample in join_channels([Sample(image.stem, image) for image in images]):
            case = sample.image.stem.removesuffix("_0000")
            channels = channels or len(sample.images)
            if case == sample.image.stem or len(sample.images) != channels:
                raise UserError(
                    f"{sample.image} does not fit {file}: each case needs one file for each "
                    f"channel, ending in _0000 to _{channels - 1:04}."
                )
            mask = by_case.pop(case, None) or by_case.pop(sample.image.stem, None)
            splits.setdefault(split, []).append(replace(sample, mask=mask))
        if spare := list(by_case.values()):
            notes.append(f"Left out: {counted(len(spare), 'mask')} of no image ({some(spare, 1)}).")
    if UNSPLIT not in splits:
        raise UserError(
            f"{file.parent / 'imagesTr'} holds no 2D images. Save the slices of NIfTI and other "
            "volumes as PNG or TIFF."
        )
    return Description(splits, notes, class_files=[file])


def join_channels(samples: list[Sample], count: int | None = None) -> list[Sample]:
    """Make `a_0001`, `a_0002`… further bands of `a_0000`: any number of files, or `count`."""
    cases: dict[object, list[Sample]] = defaultdict(list)
    for sample in samples:
        match = _CHANNEL.fullmatch(sample.image.stem)
        cases[(sample.image.parent, match[1]) if match else sample.image].append(sample)
    joined = []
    for first, *others in cases.values():
        in_turn = all(it.image.stem.endswith(f"_{k:04}") for k, it in enumerate([first, *others]))
        if in_turn and count in (None, 1 + len(others)):
            joined.append(replace(first, more_images=tuple(it.image for it in others)))
        else:
            joined += [first, *others]
    return joined


def _channel_count(file: Path) -> int:
    """How many files a case has, or 0 where that is not stated or one file may hold R, G and B."""
    try:
        content = json.loads(read_text(file, limit_mib=1))
        regions = [name for name, it in content["labels"].items() if isinstance(it, list)]
        names = content.get("channel_names") or content.get("modality") or {}
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(
            f'{file} is not nnU-Net\'s ({error}). It needs "labels": {{"background": 0, …}}.'
        ) from None
    if regions:
        raise UserError(
            f"{file} makes {regions[0]} a region of several values, but here a pixel has one "
            'class. Give each of its "labels" one value.'
        )
    return 0 if len(names) == 3 else len(names)
