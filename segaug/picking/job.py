"""From a folder of images to a list of those to label, and its contact sheet."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from segaug.config import Config, DataConfig
from segaug.data import Sample, list_images, reopen_dataset
from segaug.data.detect.bands import measure_bands
from segaug.data.detect.layout import describe
from segaug.data.fingerprints import identities
from segaug.data.opening import image_samples
from segaug.data.visualize import save_tiles, thumbnail
from segaug.errors import UserError
from segaug.files import atomic_write
from segaug.formatting import counted
from segaug.outputs import guard_outputs
from segaug.run import Run
from segaug.threads import in_threads

MOST_IMAGES, MOST_TILES = 1_000_000, 100
SHEET_TITLE = "Images to label, picked by segaug"


class PickJob:
    """Making one checks all that can be checked before any image is encoded."""

    def __init__(
        self, images: Path, count: int, out: Path, labelled: list[Path], config: Config
    ) -> None:
        self.count, self.out, self.sheet, self.config = count, out, out.with_suffix(".png"), config
        if out.suffix.lower() != ".txt":
            raise UserError(f"--out {out} is no text file. Give one such as to-label.txt.")
        sheets = {it.with_suffix(".png").resolve() for it in [out, *labelled] if it.name}
        paths = [it for it in list_images(images) if not (it.resolve() in sheets and _is_sheet(it))]
        if len(paths) > MOST_IMAGES:
            raise UserError(f"{images} holds over {MOST_IMAGES:,} images, the limit. Give a part.")
        is_ours = self.sheet.is_file() and _is_sheet(self.sheet)
        guard_outputs([out, self.sheet], "--out", lambda _: is_ours, paths + labelled)

        self.notes: list[str] = []
        self.bands = measure_bands(config.data, [Sample(it.stem, it) for it in paths], self.notes)
        known = [path for it in labelled for path in _labelled_in(it, images, config.data)]
        if config.data.root or config.data.images or config.data.manifest:
            known += _with_masks(config.data)
        self.labelled, found = self._samples(known), self._samples(paths)
        same = identities(self.labelled + found)
        taken = {same[it.image] for it in self.labelled}
        new = {same[it.image]: it for it in reversed(found) if same[it.image] not in taken}
        self.candidates = sorted(new.values(), key=lambda it: it.image)
        self._refuse_too_few(len(self.candidates), f"in {images}")

    def run(self, advance: Callable[[], object]) -> list[Path]:
        """Write the list and the sheet. Images that cannot be read are left out, and noted."""
        from segaug.picking.coverage import VOCABULARIES, cover, word_counts
        from segaug.picking.tokens import Glancer

        glancer, samples = Glancer(self.config, self.bands.count), self.candidates + self.labelled
        order, read = np.random.default_rng(self.config.seed).permutation(len(samples)), []

        def shrunk(index: np.int64) -> np.ndarray | UserError:
            try:
                return glancer.shrink(self._read(samples[index]))
            except UserError as error:
                return error

        def readable() -> Iterator[np.ndarray]:
            for index, image in zip(order, in_threads(shrunk, order), strict=True):
                advance()
                if isinstance(image, UserError):
                    self.notes.append(f"Left out: {image}")
                else:
                    read.append(index)
                    yield image

        # Into one array: thousands of small tensors would pin the heap between the large ones.
        row = np.dtype((np.uint8, sum(VOCABULARIES)))
        counts = np.fromiter(word_counts(glancer.tokens(readable()), self.config.seed), row)
        is_new = np.array(read) < len(self.candidates)
        self._refuse_too_few(int(is_new.sum()), "that can be read")
        rows = cover(counts[is_new], counts[~is_new].sum(0), self.count)
        picked = [samples[index] for index in np.array(read)[is_new][rows]]
        self._write(picked)
        return [sample.image for sample in picked]

    def _samples(self, paths: list[Path]) -> list[Sample]:
        """One for each file. A stack's middle page stands for it."""
        pages: dict[Path, list[Sample]] = {}
        for sample in image_samples(list(dict.fromkeys(paths)), self.bands):
            pages.setdefault(sample.image, []).append(sample)
        return [stack[len(stack) // 2] for stack in pages.values()]

    def _read(self, sample: Sample) -> np.ndarray:
        if "\n" in str(sample.image):
            raise UserError(f"{sample.image!r} has a line break in its name. Rename it.")
        return self.bands.read(sample.images, sample.page)

    def _refuse_too_few(self, available: int, which: str) -> None:
        if available < self.count:
            text = (
                f"--count is {self.count:,}, but there are only "
                f"{counted(available, 'different unlabelled image')} {which}. Ask for fewer."
            )
            raise UserError("\n".join([*self.notes[:20], text]))

    def _write(self, picked: list[Sample]) -> None:
        def tile(sample: Sample) -> tuple[str, Image.Image]:
            return sample.name, thumbnail(self.bands.preview(self._read(sample)))

        save_tiles(list(in_threads(tile, picked[:MOST_TILES])), self.sheet, title=SHEET_TITLE)
        with atomic_write(self.out) as file:
            file.writelines(os.fsencode(it.image.absolute()) + b"\n" for it in picked)


def _labelled_in(source: Path, images: Path, data: DataConfig) -> list[Path]:
    """The images of a run, of a data set, or of a list."""
    if (run := Run(source)).exists:
        dataset = reopen_dataset(run, run.config().data, allow_added=True)
        return [sample.image for sample in dataset.split("all")]
    if source.is_dir() or source.suffix.lower() == ".csv":
        place = {"root" if source.is_dir() else "manifest": source}
        return _with_masks(data.model_copy(update=place))
    paths = []
    lines = source.read_text("utf-8-sig", "surrogateescape").splitlines()
    for name in filter(None, (line.strip().strip('"') for line in lines)):
        places = (folder / name for folder in (Path(), source.parent, images))
        if not (path := next(filter(os.path.isfile, places), None)):
            raise UserError(
                f"{source} lists {name!r:.200}, which is no file. Give one image's path on each "
                "line, saved as UTF-8."
            )
        paths.append(path)
    return paths


def _with_masks(data: DataConfig) -> list[Path]:
    return [sample.image for sample in describe(data).samples if sample.mask]


def _is_sheet(path: Path) -> bool:
    try:
        with Image.open(path) as picture:
            return picture.info.get("Title") == SHEET_TITLE
    except UnidentifiedImageError:
        return False
