"""Fingerprints of samples: of their files' bytes, whatever their names and wherever they lie."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from segaug.data.facts import file_digests
from segaug.data.sample import Sample


def digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(os.fsencode("\n".join(map(str, parts)))).hexdigest()[:20]


def image_fingerprints(samples: Sequence[Sample]) -> list[str]:
    files = file_digests(path for sample in samples for path in sample.images)
    return [digest([*(files[path] for path in it.images), it.page]) for it in samples]


def label_fingerprints(samples: Sequence[Sample]) -> list[str]:
    """Empty for a sample without labels. Of a COCO file, only the sample's own objects count."""
    files = file_digests(path for it in samples if not it.objects for path in it.masks)

    def of(sample: Sample) -> str:
        if sample.objects:
            return digest([bytes(sample.objects)])
        return digest([*(files[path] for path in sample.masks), *sample.mask_classes])

    return [of(sample) if sample.mask else "" for sample in samples]


def identities(samples: Sequence[Sample]) -> dict[Path, str]:
    """For each image file, text that only its copies share. Only files of one size are read."""
    images = {sample.image: sample.more_images for sample in samples}
    sizes = {image: _size(image) for image in images}
    uses = Counter(sizes.values())
    suspects = [image for image, size in sizes.items() if size and uses[size] > 1]
    files = file_digests(path for image in suspects for path in (image, *images[image]))
    return {
        image: "".join(files.get(path) or str(path) for path in (image, *more))
        for image, more in images.items()
    }


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError, ValueError:
        return 0
