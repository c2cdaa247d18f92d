"""Reading a whole data set once, to count its pixels and find every bad file."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from segaug.data.dataset import Dataset, size_mismatch, unlisted_class
from segaug.data.facts import ImageFacts, MaskFacts, image_facts, mask_facts
from segaug.data.sample import Sample
from segaug.errors import UserError
from segaug.formatting import counted, some

_PROBLEMS_SHOWN = 5


@dataclass
class Tally:
    """The counts of one split."""

    pixels: np.ndarray
    """(C,) int64."""
    ignored: int = 0
    images: int = 0
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)


@dataclass
class Survey:
    names: list[str]
    splits: dict[str, Tally]
    problems: list[str]
    """One message for each bad file."""

    @property
    def images(self) -> int:
        return sum(tally.images for tally in self.splits.values())

    @property
    def pixels(self) -> np.ndarray:
        """(C,) int64, over all splits."""
        return np.sum([tally.pixels for tally in self.splits.values()], axis=0)

    @property
    def ignored(self) -> int:
        return sum(tally.ignored for tally in self.splits.values())

    @property
    def train_pixels(self) -> np.ndarray:
        """(C,) int64, over the labelled training images."""
        return self._train.pixels

    @property
    def typical_size(self) -> tuple[int, int]:
        """The median height and width of the training images."""
        height, width = np.median(list(self._train.sizes.elements()), axis=0)
        return int(height), int(width)

    @property
    def largest_size(self) -> tuple[int, int]:
        return max(self._train.sizes, key=lambda size: size[0] * size[1])

    @property
    def warnings(self) -> list[str]:
        """What is allowed, but may not be meant."""
        if self.problems or "train" not in self.splits:
            return []
        absent = [n for n, count in zip(self.names, self.train_pixels, strict=True) if not count]
        return [f"No training image shows {some(absent, limit=8)}."] if absent else []

    def raise_if_bad(self) -> None:
        shown = self.problems[:_PROBLEMS_SHOWN]
        if hidden := len(self.problems) - len(shown):
            shown.append(f"And {counted(hidden, 'more problem')}: `segaug check` lists them all.")
        if shown:
            raise UserError("\n".join(shown))

    def as_json(self) -> dict[str, object]:
        return {
            "images": self.images,
            "pixels": dict(zip(self.names, self.pixels.tolist(), strict=True)),
            "ignored": self.ignored,
            "splits": {name: tally.images for name, tally in self.splits.items()},
            "problems": self.problems,
        }

    @property
    def _train(self) -> Tally:
        if "train" not in self.splits:
            raise UserError(
                f"The data has no training split, only {', '.join(self.splits)}. "
                "Give data.root the folder that holds all splits."
            )
        return self.splits["train"]


def check_dataset(dataset: Dataset, advance: Callable[[], object] = lambda: None) -> Survey:
    """Decode every file that has changed since it was last checked.

    `advance` is called once for each sample of `dataset.parts`.
    """
    survey = Survey(dataset.classes.names, {}, [])
    has_pictures, dark, black = False, [], defaultdict(list)
    for name, samples in dataset.parts.items():
        tally = survey.splits[name] = Tally(np.zeros(len(dataset.classes), np.int64))
        masks = (
            mask_facts(samples, dataset.classes.threshold) if _needs_masks(name, samples) else None
        )
        for sample, image in zip(samples, image_facts(samples), strict=True):
            tally.images += 1
            mask = None if masks is None else next(masks)
            problems = [str(fact) for fact in (image, mask) if isinstance(fact, UserError)]
            if isinstance(image, ImageFacts):
                tally.sizes[image.height, image.width] += 1
                problems += _image_problems(dataset, sample, image)
                has_pictures |= image.is_picture
                dark += [sample.image] if image.is_dark else []
            if isinstance(mask, MaskFacts):
                if isinstance(image, ImageFacts):
                    problems += _pair_problems(sample, image, mask)
                if mask.is_black:
                    black["opaque" if mask.values == [0] else "shaped"].append(sample.mask)
                problems += _count(dataset, sample, mask, tally)
            survey.problems += problems
            advance()
    if has_pictures and not dataset.bands.ranges and dataset.settings.bands != "rgb":
        survey.problems += [
            f"{path} has 16 bits of which it uses few, among 8-bit images, and would be nearly "
            "black. Save all images at one depth."
            for path in dark
        ]
    survey.problems += [
        f"{path} is opaque black. That is an empty mask, or a full one if it is drawn in alpha as "
        f"{black['shaped'][0]} is. Make it wholly transparent, or white."
        for path in (black["opaque"] if black["shaped"] else [])
    ]
    survey.problems = list(dict.fromkeys(survey.problems))  # A stack's pages share theirs.
    train = survey.splits.get("train")
    if not survey.problems and train and train.ignored and np.count_nonzero(train.pixels) < 2:
        but = "".join(f" or {survey.names[label]}" for label in np.flatnonzero(train.pixels))
        survey.problems.append(
            f"Every training pixel is ignored{but}. Check data.classes and data.ignore."
        )
    return survey


def _needs_masks(split: str, samples: Sequence[Sample]) -> bool:
    # A test split often comes without labels.
    return split in ("train", "val") or any(sample.mask for sample in samples)


def _image_problems(dataset: Dataset, sample: Sample, image: ImageFacts) -> list[str]:
    bands = dataset.bands
    if (
        (image.bands, image.dtype) == (bands.count, bands.dtype)
        if bands.ranges
        else image.is_picture
    ):
        return []
    try:
        dataset.read_image(sample)
    except UserError as error:
        return [str(error)]
    return []


def _pair_problems(sample: Sample, image: ImageFacts, mask: MaskFacts) -> list[str]:
    if image[:2] != mask[:2]:
        return [size_mismatch(sample, image[:2], mask[:2])]
    are_bands = sample.page is None and image.bands == image.pages
    if image.pages != mask.pages and not are_bands:
        return [
            f"{sample.image} has {counted(image.pages, 'page')}, but {sample.mask} has "
            f"{mask.pages}. Give each page a mask."
        ]
    return []


def _count(dataset: Dataset, sample: Sample, mask: MaskFacts, tally: Tally) -> list[str]:
    """Add a mask's pixels to `tally`, and return what is wrong with it."""
    classes = dataset.classes
    if mask.lossy:
        return [
            f"{sample.mask} is a JPEG, which changes a mask's values. Save masks as PNG or, "
            "if they are black and white, set data.threshold=128."
        ]
    is_drawn, strays = sample.form != "mask", False
    pixels = mask.pixels(as_colors=classes.by_color and not is_drawn)
    for value, count in pixels.items():
        label = dataset.category_labels.get(value) if is_drawn else classes.label(value)
        if label is None:
            strays = True
        elif label == classes.ignore_index:
            tally.ignored += count
        else:
            tally.pixels[label] += count
    if not strays:
        return []
    return [
        unlisted_class(sample) if is_drawn else str(classes.complaint(pixels, str(sample.mask)))
    ]
