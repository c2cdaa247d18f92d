"""The user's own torch Datasets, whose items are an image and its mask of class indices."""

import hashlib
import random
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from segaug.config import DataConfig
from segaug.config.data import MAX_CLASSES
from segaug.data.bands import Bands, as_floats
from segaug.data.check import Survey, Tally
from segaug.data.classes import ClassMap
from segaug.data.dataset import Dataset
from segaug.data.detect.bands import IMAGES_MEASURED, band_ranges, sample_pixels
from segaug.data.record import RECORD_VERSION, read_record
from segaug.data.sample import Description, Sample
from segaug.data.splits import evenly_spaced
from segaug.data.values import count_values
from segaug.errors import UserError
from segaug.files import write_json
from segaug.run import Run

_USUALLY_IGNORED = (255, -100, -1)


def pixels_of(image: Any, bands: Bands) -> np.ndarray:
    """What the model takes, for a PIL image, an array (H, W, K) or a tensor (K, H, W)."""
    if isinstance(image, torch.Tensor):
        image = _channels_last(image)
        if not bands.ranges and _is_picture(image):
            image = _as_rgb(image)
    return bands.convert(image)


class _Item(NamedTuple):
    size: tuple[int, int]
    counts: dict[Any, int]
    is_picture: bool
    image_digest: bytes
    mask_digest: bytes


class TorchData:
    """Datasets by split. Each item is read once here, to count its pixels and to know it again."""

    def __init__(self, splits: Mapping[str, Any]) -> None:
        for split, items in splits.items():
            if not (hasattr(items, "__getitem__") and hasattr(items, "__len__") and len(items)):
                raise UserError(
                    f"The {split} data is an empty or unindexed {type(items).__name__}. Give a "
                    "Dataset with __len__ and __getitem__, not a DataLoader."
                )
        self.splits = splits
        self._lock = threading.Lock()  # Scoring reads in threads, which a Dataset may not expect.

    def open(self, data: DataConfig) -> MemoryDataset:
        """With the classes and bands that `data` gives, or else those that the items show."""
        return MemoryDataset(self, data, self._classes(data), self._bands(data))

    def read(self, split: str, index: int) -> tuple[np.ndarray, np.ndarray]:
        """An item's own values: the image (H, W, K) and the mask (H, W)."""
        with self._lock:
            item = self.splits[split][index]
        if isinstance(item, Mapping):
            keys = ("image", "pixel_values"), ("mask", "label", "labels")
            item = [item[key] for names in keys for key in [it for it in names if it in item][:1]]
        if not isinstance(item, tuple | list) or len(item) < 2:
            raise UserError(f"{split}[{index}] must be (image, mask), or a dict with those keys.")
        mask = np.asarray(item[1].cpu() if isinstance(item[1], torch.Tensor) else item[1])
        mask = mask.squeeze(0) if mask.ndim == 3 and len(mask) == 1 else mask
        if mask.ndim != 2 or not np.array_equal(whole := mask.astype(np.int32), mask):
            raise UserError(
                f"The mask of {split}[{index}] is {mask.dtype} of shape {mask.shape}. Give (H, W) "
                "whole class indices; ToTensor would divide them by 255."
            )
        image = item[0]
        if isinstance(image, Image.Image) and image.mode[0] not in "IF":
            image = image.convert("RGB")
        image = _channels_last(image) if isinstance(image, torch.Tensor) else np.atleast_3d(image)
        # Arrays come with their channels first too, and tensors with theirs last.
        layouts = [image, np.moveaxis(image, 0, -1), np.moveaxis(image, -1, 0)]
        if (fitting := next((it for it in layouts if it.shape[:-1] == mask.shape), None)) is None:
            raise UserError(
                f"The image of {split}[{index}] has the shape {np.shape(item[0])}, and its mask "
                f"{mask.shape}. Give both at one size."
            )
        return fitting, whole

    @cached_property
    def items(self) -> dict[str, list[_Item]]:
        with _seeded():
            return {
                split: [self._inspect(split, index) for index in range(len(items))]
                for split, items in self.splits.items()
            }

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """By split. Of a Dataset that draws random numbers of its own, only the length is known."""
        prints = {}
        for split, items in self.items.items():
            trials = []
            for _ in range(2):
                with _seeded():
                    trials.append([self._inspect(split, k % len(items)) for k in range(16)])
            parts = (it.image_digest + it.mask_digest for it in items if trials[0] == trials[1])
            prints[split] = f"{len(items)} {hashlib.sha256(b''.join(parts)).hexdigest()[:20]}"
        return prints

    def _inspect(self, split: str, index: int) -> _Item:
        image, mask = self.read(split, index)
        digests = (hashlib.sha256(it.tobytes()).digest()[:16] for it in (image, mask))
        return _Item(mask.shape, count_values(mask), _is_picture(image), *digests)  # type: ignore[arg-type]

    def _classes(self, data: DataConfig) -> ClassMap:
        if isinstance(data.classes, dict):
            return ClassMap.from_config(data)
        if isinstance(data.classes, Path):
            raise UserError("With torch Datasets, give data.classes as a list of names or a count.")
        seen = {value for items in self.items.values() for it in items for value in it.counts}
        ignore = list(data.ignore) if isinstance(data.ignore, list) else None
        if seen == {0, 255} and ignore is None and len(data.classes or "..") == 2:
            return ClassMap(dict(zip(data.classes or ["0", "255"], [[0], [255]], strict=True)))
        count = max(seen - set(_USUALLY_IGNORED if ignore is None else ignore), default=0) + 1
        names = data.classes or [str(k) for k in range(min(max(count, 2), MAX_CLASSES + 1))]
        if ignore is None:
            ignore = [it for it in _USUALLY_IGNORED if it in seen and not 0 <= it < len(names)]
        return ClassMap({name: [k] for k, name in enumerate(names) if k not in ignore}, ignore)

    def _bands(self, data: DataConfig) -> Bands:
        if isinstance(data.bands, list) or "train" not in self.items:
            return Bands.from_config(data)
        if all(item.is_picture for items in self.items.values() for item in items):
            return Bands()
        with _seeded():
            chosen = evenly_spaced(range(len(self.items["train"])), IMAGES_MEASURED)
            pixels = np.concatenate([sample_pixels(self.read("train", k)[0]) for k in chosen])
        return Bands(band_ranges(as_floats(pixels, data.nodata)), data.nodata, pixels.dtype.name)


class MemoryDataset(Dataset):
    """A sample's `group` names its Dataset, and its `page` is its index there."""

    def __init__(
        self, source: TorchData, data: DataConfig, classes: ClassMap, bands: Bands
    ) -> None:
        super().__init__(data, Description({}, []), classes, bands)
        self._source, self._held = source, (None, None)
        for split, items in source.items.items():
            paths = (Path(f"{split}[{k}]") for k in range(len(items)))
            self.splits[split] = [
                Sample(path.name, path, path, page=k, group=split) for k, path in enumerate(paths)
            ]
        if "train" in self.splits:
            self._keep_validation_apart()

    def read(self, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        assert sample.group is not None
        assert sample.page is not None
        image, mask = self._source.read(sample.group, sample.page)
        if not self.bands.ranges and _is_picture(image):
            image = _as_rgb(image)
        return self.bands.convert(image), self.classes.encode(mask, sample.name)

    def read_labels(self, sample: Sample) -> np.ndarray:
        """Holds the image for `read_image`: reading again could draw another augmentation."""
        image, labels = self.read(sample)
        self._held = sample, image  # type: ignore[assignment]
        return labels

    def read_image(self, sample: Sample, rows: int | None = None) -> np.ndarray:
        held, image = self._held
        return image if held == sample else self.read(sample)[0]  # type: ignore[return-value]

    def group_of(self, sample: Sample) -> str:
        return sample.name

    def image_fingerprints(self, samples: Sequence[Sample]) -> list[str]:
        return [self._item(sample).image_digest.hex() for sample in samples]

    def survey(self) -> Survey:
        survey = Survey(self.classes.names, {}, [])
        for split, samples in self.splits.items():
            pixels = np.zeros(len(self.classes) + 1, np.int64)  # The last are ignored.
            for sample in samples:
                counts = self._item(sample).counts
                if problem := self.classes.complaint(counts, sample.name):
                    raise UserError(problem)
                for value, count in counts.items():
                    pixels[min(self.classes.label_of[value], len(self.classes))] += count
            sizes = Counter(self._item(sample).size for sample in samples)
            survey.splits[split] = Tally(pixels[:-1], int(pixels[-1]), len(samples), sizes)
        return survey

    def save_record(self, run: Run) -> None:
        record = {"format_version": RECORD_VERSION, "datasets": self._source.fingerprints}
        trained = self.image_fingerprints(self.splits["train"])
        write_json(run.data_file, record | {"trained_items": trained, "samples": []})

    def refuse_changes(self, run: Run) -> None:
        if not run.has_progress:
            return
        stored = read_record(run).get("datasets") if run.data_file.is_file() else None
        if stored != self._source.fingerprints:
            raise UserError(
                f"{run.folder} was trained on other data than these Datasets hold. Choose another "
                f"out, with model.init={run.folder} to start from its weights."
            )

    def _item(self, sample: Sample) -> _Item:
        return self._source.items[str(sample.group)][sample.page or 0]

    def _keep_validation_apart(self) -> None:
        data, train = self.settings, self.splits["train"]
        if data.unlabelled or data.cache or data.labelled_share < 1:
            raise UserError(
                "data.unlabelled, data.labelled_share and data.cache need data in files. "
                "With torch Datasets, leave them out."
            )
        if "val" not in self.splits:
            self.splits["val"] = evenly_spaced(train, max(round(data.val_share * len(train)), 1))
            self.notes.append(f"{len(self.splits['val']):,} of {len(train):,} items are held out.")
        validated = {self._item(sample).image_digest for sample in self.splits["val"]}
        kept = [sample for sample in train if self._item(sample).image_digest not in validated]
        if not kept:
            raise UserError(
                "Every training image is a validation image too. Give two different Datasets, or "
                "one alone, of which a share is then held out."
            )
        if len(kept) < len(train) and "val" in self._source.splits:
            self.notes.append(f"Left out: {len(train) - len(kept):,} items that also validate.")
        self.splits["train"] = kept


def _channels_last(image: torch.Tensor) -> np.ndarray:
    image = image.detach().cpu()
    image = image.float() if image.is_floating_point() else image
    return np.atleast_3d((image.movedim(0, -1) if image.ndim == 3 else image).numpy())


def _is_picture(image: np.ndarray) -> bool:
    """Grey or RGB, in bytes or, as ToTensor gives it, from 0 to 1."""
    is_unit = image.dtype.kind == "f" and image.size > 0 and 0 <= image.min() <= image.max() <= 1
    return image.shape[2:] in ((1,), (3,)) and bool(image.dtype == np.uint8 or is_unit)


def _as_rgb(picture: np.ndarray) -> np.ndarray:
    picture = picture if picture.dtype == np.uint8 else (255 * picture).round().astype(np.uint8)
    return picture.repeat(3, 2) if picture.shape[2] == 1 else picture


@contextmanager
def _seeded() -> Iterator[None]:
    """Make a Dataset's random transforms repeat themselves, and give the generators back."""
    states = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
