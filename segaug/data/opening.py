"""From settings to a data set: detect, then keep validation apart from all that is trained on."""

from dataclasses import replace
from pathlib import Path

from segaug.config import DataConfig
from segaug.data.bands import Bands
from segaug.data.dataset import Dataset
from segaug.data.detect.bands import measure_bands
from segaug.data.detect.classes import decide_classes
from segaug.data.detect.groups import find_groups, photograph
from segaug.data.detect.layout import describe
from segaug.data.facts import MaskFacts, mask_facts, page_counts
from segaug.data.fingerprints import identities
from segaug.data.formats.nnunet import join_channels
from segaug.data.listing import list_images
from segaug.data.sample import UNSPLIT, Description, Sample, with_unique_names
from segaug.data.splits import draw_lots, evenly_spaced, hold_out
from segaug.data.tiff import is_tiff
from segaug.data.words import split_of
from segaug.errors import UserError
from segaug.formatting import counted, some


def open_dataset(data: DataConfig, bands: Bands | None = None) -> Dataset:
    """Detect the samples, the classes and, unless they are given, the bands."""
    source = describe(data)
    dataset = Dataset(data, source, decide_classes(data, source), splits=_own_splits(data, source))
    if "train" in dataset.splits:
        same = identities(dataset.splits["train"] + dataset.splits.get("val", []))
        if "val" in dataset.splits:
            _keep_validation_out(dataset, same)
        if "val" not in dataset.splits:
            _hold_out(dataset, same)
    training = dataset.splits.get("train") or source.samples
    dataset.bands = bands or measure_bands(data, training, dataset.notes)
    if not (bands or dataset.bands.ranges or data.bands == "rgb"):
        # For the run to store. Among these files, the check names any of another depth.
        dataset.settings = data.model_copy(update={"dtype": "uint8"})
    _thin_labels(dataset)
    if data.unlabelled:
        found = image_samples(_unlabelled_images(dataset), dataset.bands)
        _add_unlabelled(dataset, _unlike_any_split(dataset, found))
    return dataset


def open_format_1(data: DataConfig) -> Dataset:
    """The data as runs without a record were trained on it.

    That is first pages and first masks, 8-bit RGB, the innermost folder's split, and lots by name.
    """
    source = describe(data)
    for part in source.splits.values():
        part[:] = [replace(it, name=it.file_name, more_masks=()) for it in part if not it.page]
    if not (source.categories or source.other_files):
        depth, samples = (
            len((data.root or data.images or data.masks or Path()).parts),
            source.samples,
        )
        source.splits = {}
        for sample in sorted(samples, key=lambda it: it.image.parts):
            source.splits.setdefault(split_of(sample.image.parts[depth:-1]), []).append(sample)
    dataset = Dataset(data, source, decide_classes(data, source), splits=_own_splits(data, source))
    if "val" not in dataset.splits and (train := dataset.splits.get("train")):
        groups = [photograph(sample) for sample in train]
        if val := draw_lots(groups, data.val_share):
            _divide(dataset, [group in val for group in groups])
        else:
            lots = range(len(train))  # All are copies of one photograph, or there is only one.
            _divide(dataset, [lot < len(train) // 2 for lot in lots])
    _thin_labels(dataset)
    for part in dataset.splits.values():  # Names were made unique within each side, not before.
        if len({sample.image.stem for sample in part}) < len(part):
            part[:] = with_unique_names([replace(it, name=it.image.stem) for it in part])
    if data.unlabelled:
        _add_unlabelled(dataset, [Sample(path.stem, path) for path in _unlabelled_images(dataset)])
    return dataset


def image_samples(paths: list[Path], bands: Bands) -> list[Sample]:
    """Samples without labels: one for each image, which may be a page or span several files."""
    samples = [Sample(path.stem, path) for path in paths]
    samples = with_unique_names(join_channels(samples, bands.count) if bands.ranges else samples)
    stacks = {path for path, n in page_counts(list(filter(is_tiff, paths))).items() if n > 1}
    return [
        page
        for sample in samples
        for page in sample.pages(bands.page_count(sample.image) if sample.image in stacks else 1)
    ]


def _own_splits(data: DataConfig, source: Description) -> dict[str, list[Sample]]:
    splits = dict(source.splits)
    splits["train"] = splits.get("train", []) + splits.pop(UNSPLIT, [])
    # The folder of unlabelled images may lie under the root.
    return {
        name: with_unique_names(kept)
        for name, part in splits.items()
        if (kept := [it for it in part if it.mask or data.unlabelled not in it.image.parents])
    }


def _keep_validation_out(dataset: Dataset, same: dict[Path, str]) -> None:
    train, val = dataset.splits["train"], dataset.splits["val"]
    validated = {(same[sample.image], sample.page) for sample in val}
    copies = [sample for sample in train if (same[sample.image], sample.page) in validated]
    if len(copies) < len(train):
        left_out = set(copies)
        dataset.splits["train"] = [sample for sample in train if sample not in left_out]
        if copies:
            dataset.notes.append(
                f"Left out of training: {counted(len(copies), 'image')} that the validation "
                f"split holds too ({some([sample.image for sample in copies], 1)})."
            )
    elif len(validated) * dataset.settings.val_share >= 1:
        dataset.splits["train"] = dataset.splits.pop("val")
        dataset.notes.append("The validation split repeats every training image, so it is none.")
    else:
        dataset.notes.append(
            "The validation images are the training images, and too few to hold any out. "
            "Scores tell nothing about new images."
        )


def _hold_out(dataset: Dataset, same: dict[Path, str]) -> None:
    samples, share = dataset.splits["train"], dataset.settings.val_share
    classes = _classes_shown(dataset, samples)
    groups, reason = find_groups(samples, classes, same, share)
    val = hold_out(groups, classes, share)
    if reason:
        dataset.splits["train"] = [
            replace(sample, group=group) for sample, group in zip(samples, groups, strict=True)
        ]
    sides = [group in val for group in groups]
    _divide(dataset, sides)
    if reason and val:
        dataset.notes.append(f"{reason} Held out: {some(sorted(val), 4)}.")
    shown: dict[bool, set[int]] = {False: set(), True: set()}
    for labels, side in zip(classes, sides, strict=True):
        shown[side] |= labels
    if val and (lone := sorted(shown[False] ^ shown[True])):
        names = some([dataset.classes.names[label] for label in lone], 8)
        dataset.notes.append(f"Too few images or groups show {names} to put some on both sides.")


def _divide(dataset: Dataset, validates: list[bool]) -> None:
    samples = dataset.splits["train"]
    sides = list(zip(samples, validates, strict=True))
    dataset.splits["train"] = [sample for sample, is_val in sides if not is_val]
    dataset.splits["val"] = [sample for sample, is_val in sides if is_val] or samples
    dataset.held_out = True
    dataset.notes.append(
        f"There is no validation split, so {sum(validates):,} of {len(samples):,} images are held "
        "out, always the same ones (data.val_share; data.split=all scores every image)."
        if any(validates)
        else "There is only one image, so it serves for validation too."
    )


def _classes_shown(dataset: Dataset, samples: list[Sample]) -> list[set[int]]:
    classes, shown = dataset.classes, []
    label_of = dataset.category_labels or classes.label_of
    known: dict[tuple[object, ...], set[int]] = {}  # Most masks show one of a few sets.
    for facts in mask_facts(samples, classes.threshold):
        values = tuple(facts.pixels(classes.by_color) if isinstance(facts, MaskFacts) else ())
        if values not in known:
            known[values] = {label_of[it] for it in values if it in label_of}
            known[values].discard(classes.ignore_index)
        shown.append(known[values])
    return shown


def _thin_labels(dataset: Dataset) -> None:
    train, share = dataset.splits.get("train", []), dataset.settings.labelled_share
    kept = evenly_spaced(train, max(1, round(share * len(train))))
    if len(kept) < len(train):
        dataset.splits["train"], labelled = kept, set(kept)
        dataset.unlabelled = [sample.without_labels() for sample in train if sample not in labelled]
        dataset.notes.append(
            f"The labels of {len(kept):,} of {len(train):,} training images are used "
            "(data.labelled_share); the others count as unlabelled."
        )


def _unlabelled_images(dataset: Dataset) -> list[Path]:
    """The pictures in `data.unlabelled` that are no file of a labelled sample."""
    folder = dataset.settings.unlabelled
    if not (folder and (images := list_images(folder))):
        raise UserError(f"data.unlabelled: {folder} holds no images.")
    taken = {path for it in dataset.source.samples if it.mask for path in (*it.images, *it.masks)}
    return [image for image in images if image not in taken]


def _unlike_any_split(dataset: Dataset, found: list[Sample]) -> list[Sample]:
    # Training on validation images would flatter the score, even without their labels.
    labelled = [sample for sample in dataset.source.samples if sample.mask]
    same = identities(labelled + found)
    taken = {same[sample.image] for sample in labelled}
    new = [sample for sample in found if same[sample.image] not in taken]
    if copies := len(found) - len(new):
        dataset.notes.append(
            f"Left out of data.unlabelled: {counted(copies, 'image')} that a split holds too."
        )
    return new


def _add_unlabelled(dataset: Dataset, new: list[Sample]) -> None:
    dataset.unlabelled = with_unique_names(dataset.unlabelled + new)
    dataset.notes.append(f"data.unlabelled adds {counted(len(new), 'image')} that no split holds.")
