"""One image with its labels, and the splits that a layout sorts them into."""

import os
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from segaug.data.io import image_size
from segaug.data.objects import Objects
from segaug.errors import UserError


@dataclass(frozen=True, slots=True)
class Sample:
    name: str
    """Unique in its split: the image's stem or, where stems repeat, its path within the split."""
    image: Path
    mask: Path | None = None
    """The mask, or the COCO file that holds `objects`."""
    objects: Objects | None = field(default=None, repr=False, compare=False)

    def required_mask(self) -> Path:
        if self.mask is None:
            raise UserError(
                f"{self.image} has no mask. Add one with the same stem, or move the image to a "
                "folder of its own and give that as data.unlabelled."
            )
        return self.mask

    def draw_objects(self) -> tuple[np.ndarray, list[int | None]]:
        """See `Objects.draw`."""
        assert self.objects is not None
        size = self.objects.size or image_size(self.image)
        return self.objects.draw(size, origin=f"{self.mask}: {self.image.name}")


UNSPLIT = ""


@dataclass
class Layout:
    """What was found on disk, before the labels are given a meaning."""

    kind: str
    splits: dict[str, list[Sample]]
    """Samples that belong to no split are under `UNSPLIT`."""
    notes: list[str]
    class_files: list[Path] = field(default_factory=list)
    categories: dict[int, str] = field(default_factory=dict)
    """COCO's category ids with their names."""


def with_unique_names(samples: list[Sample]) -> list[Sample]:
    stems = Counter(sample.image.stem for sample in samples)
    if len(stems) == len(samples):
        return samples
    top = os.path.commonpath([sample.image.parent for sample in samples])
    paths = Counter(sample.image.with_suffix("") for sample in samples)

    def name(image: Path) -> str:
        if stems[image.stem] == 1:
            return image.stem
        bare = image.with_suffix("")
        return (bare if paths[bare] == 1 else image).relative_to(top).as_posix()

    return [replace(sample, name=name(sample.image)) for sample in samples]
