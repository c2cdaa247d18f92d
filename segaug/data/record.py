"""A run's record of its data: the samples as they were divided, with their fingerprints."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from segaug.config import DataConfig
from segaug.config.data import PLACES
from segaug.data.bands import Bands
from segaug.data.classes import ClassMap
from segaug.data.dataset import Dataset
from segaug.data.detect.layout import describe
from segaug.data.facts import file_digests
from segaug.data.fingerprints import digest, image_fingerprints, label_fingerprints
from segaug.data.formats import coco
from segaug.data.listing import list_files, list_images
from segaug.data.opening import image_samples, open_format_1
from segaug.data.sample import Description, Sample
from segaug.errors import UserError
from segaug.files import atomic_write
from segaug.formatting import counted, some
from segaug.run import Run

RECORD_VERSION = 2
_OPTIONAL = ("form", "page", "group", "mask_classes")
_LEFT_OUT = "left out"  # Found but not used, so not new when it is found again.

Entry = dict[str, Any]


def save_record(dataset: Dataset, run: Run) -> None:
    """Write `run.data_file`. Its paths start from the settings that name the data, as `root/…`."""
    places, source = _Places(dataset.settings), dataset.source
    parts = dataset.splits | {"unlabelled": dataset.unlabelled}
    used = {_id(sample) for part in parts.values() for sample in part}
    found = source.samples + _unlabelled_now(dataset.settings, dataset.bands)
    parts[_LEFT_OUT] = list({_id(it): it for it in found if _id(it) not in used}.values())
    declared = {_id(it): split for split, part in source.splits.items() for it in part}

    def entries(split: str, samples: list[Sample]) -> list[Entry]:
        return [
            {"name": sample.name, "split": split, "declared": declared.get(_id(sample))}
            | {key: value for key in _OPTIONAL if (value := getattr(sample, key)) not in (None, ())}
            | {"images": places.names(sample.images), "masks": places.names(sample.masks)}
            | {"image_fingerprint": image, "label_fingerprint": labels}
            for sample, (image, labels) in zip(samples, _fingerprints(samples), strict=True)
        ]

    record = {
        "format_version": RECORD_VERSION,
        "held_out": dataset.held_out,
        "categories": source.categories,
        "class_files": places.names(source.class_files),
        "other_files": places.names(source.other_files),
        "listing": places.listing(source.other_files + _coco_files(source.samples)),
        "samples": [entry for split, part in parts.items() for entry in entries(split, part)],
    }
    run.folder.mkdir(parents=True, exist_ok=True)
    with atomic_write(run.data_file) as file:
        file.write(json.dumps(record).encode())


def reopen_dataset(
    run: Run, data: DataConfig, only: Sequence[str] = (), allow_added: bool = False
) -> Dataset:
    """The data as the run read it, at the places that `data` names. Raises if it has changed.

    For scoring, `only` some splits may have to be as they were, and new images may be allowed.
    """
    if not run.data_file.is_file():
        return _reopen_format_1(run, data)
    record, places, bands = read_record(run), _Places(data), Bands.from_config(data)
    # Scoring needs no folder of unlabelled images.
    entries = [it for it in record["samples"] if not only or it["declared"] is not None]
    samples = coco.with_objects([places.sample(entry) for entry in entries], strict=False)
    other_files = places.paths(record["other_files"])
    watched = [k for k, it in enumerate(entries) if not only or it["split"] in only]
    now = _fingerprints([samples[k] for k in watched])
    changed = [k for k, it in zip(watched, now, strict=True) if it != _stored(entries[k])]
    changes: dict[str, list[str]] = defaultdict(list)
    listing = None if allow_added else places.listing(other_files + _coco_files(samples))
    if changed or listing not in (None, record["listing"]):
        _compare_with_files(data, bands, entries, samples, changed, changes)
    if allow_added:
        changes.pop("added", None)
    if changes:
        raise _changed(run, changes)

    parts: dict[str, list[Sample]] = defaultdict(list)
    declared: dict[str, list[Sample]] = defaultdict(list)
    for entry, sample in zip(entries, samples, strict=True):
        parts[entry["split"]].append(sample)
        if entry["declared"] is not None:
            declared[entry["declared"]].append(sample)
    parts.pop(_LEFT_OUT, None)
    unlabelled = parts.pop("unlabelled", [])
    sizes = ", ".join(f"{len(part):,} {name}" for name, part in parts.items())
    source = Description(
        dict(declared),
        [f"The data is as the run recorded it: {sizes}."],
        categories={int(id_): name for id_, name in record["categories"].items()},
        class_files=places.paths(record["class_files"]),
        other_files=other_files,
    )
    classes = ClassMap.from_config(data)
    return Dataset(data, source, classes, bands, dict(parts), unlabelled, record["held_out"])


def trained_on(run: Run) -> set[str]:
    """The fingerprints of the images that a run learned from, with labels or without."""
    if run.data_file.is_file():
        record = read_record(run)
        entries = (it for it in record["samples"] if it["split"] in ("train", "unlabelled"))
        return {*(it["image_fingerprint"] for it in entries), *record.get("trained_items", ())}
    with suppress(UserError):  # Without a record, the run's data can tell while it is in place.
        dataset = open_format_1(run.config().data)
        return set(image_fingerprints([*dataset.split("train"), *dataset.unlabelled]))
    return set()


def validated_names(run: Run) -> set[str]:
    """The names of the images in a finished run's metrics."""
    return set((run.metrics() or {}).get("images", ()))


def _compare_with_files(
    data: DataConfig,
    bands: Bands,
    entries: list[Entry],
    samples: list[Sample],
    changed: list[int],
    changes: dict[str, list[str]],
) -> None:
    """Fill `changes`, and put into `samples` those that have only been renamed or moved."""
    found: dict[tuple[Path, int | None], tuple[str | None, Sample]] = {}
    is_complete = False
    with suppress(UserError):  # Files that cannot be understood any more add no sample.
        found |= {_id(sample): (None, sample) for sample in _unlabelled_now(data, bands)}
        splits = describe(data).splits
        found |= {_id(it): (split, it) for split, part in splits.items() for it in part}
        is_complete = True
    suspects = set(changed)
    for k, (entry, sample) in enumerate(zip(entries, samples, strict=True)):
        if k in suspects or entry["split"] == _LEFT_OUT:
            continue
        split, again = found.pop(_id(sample), (entry["declared"], None))
        if again is None and is_complete:
            changes["removed"].append(entry["name"])
        elif split != entry["declared"]:
            changes["moved to another split"].append(entry["name"])
        elif again and sample.mask and again.masks != sample.masks:
            changes["replaced"].append(entry["name"])

    by_content = defaultdict(list)
    others = [sample for _, sample in found.values()]
    for sample, (image, labels) in zip(others, _fingerprints(others), strict=True):
        by_content[image].append((sample, labels))
    for k in changed:
        entry, (image, labels) = entries[k], _stored(entries[k])
        twins = (it for it, own in by_content[image] if labels in ("", own) and _id(it) in found)
        if twin := next(twins, None):
            del found[_id(twin)]
            twin = replace(twin, name=entry["name"], group=entry.get("group"))
            samples[k] = twin if labels else twin.without_labels()
        elif entry["split"] != _LEFT_OUT:
            changes["replaced" if found.pop(_id(samples[k]), None) else "removed"].append(
                entry["name"]
            )
    for entry, sample in zip(entries, samples, strict=True):
        if entry["split"] == _LEFT_OUT:
            found.pop(_id(sample), None)
    if found:
        changes["added"] = [sample.name for _, sample in found.values()]


def _reopen_format_1(run: Run, data: DataConfig) -> Dataset:
    dataset = open_format_1(data)
    if before := validated_names(run):
        now = {sample.name for sample in dataset.split("val")}
        if changes := {
            kind: sorted(names)
            for kind, names in (("added", now - before), ("removed", before - now))
            if names
        }:
            raise _changed(run, changes)
    return dataset


def _changed(run: Run, changes: dict[str, list[str]]) -> UserError:
    lines = [f"  {counted(len(it), 'image')} {kind}: {some(it)}" for kind, it in changes.items()]
    return UserError(
        "\n".join([f"The data has changed since {run.folder} was trained on it:", *lines])
        + f"\nChoose another out for a new run (model.init={run.folder} starts it from this "
        "one's weights), or restore the files."
    )


def read_record(run: Run) -> dict[str, Any]:
    try:
        record = json.loads(run.data_file.read_bytes())
        version = record["format_version"]
    except ValueError, KeyError, TypeError:
        raise UserError(f"{run.data_file} is damaged. Restore it from a copy.") from None
    if version != RECORD_VERSION:
        raise UserError(f"{run.data_file} has format version {version}. Upgrade segaug.")
    return record


def _id(sample: Sample) -> tuple[Path, int | None]:
    return sample.image, sample.page


def _stored(entry: Entry) -> tuple[str, str]:
    return entry["image_fingerprint"], entry["label_fingerprint"]


def _fingerprints(samples: list[Sample]) -> list[tuple[str, str]]:
    return list(zip(image_fingerprints(samples), label_fingerprints(samples), strict=True))


def _coco_files(samples: list[Sample]) -> list[Path]:
    return [sample.required_mask() for sample in samples if sample.form == "coco"]


def _unlabelled_now(data: DataConfig, bands: Bands) -> list[Sample]:
    return image_samples(list_images(data.unlabelled), bands) if data.unlabelled else []


class _Places:
    """Paths as text that does not depend on where the data lies."""

    def __init__(self, data: DataConfig) -> None:
        given = {key: place for key in (*PLACES, "unlabelled") if (place := getattr(data, key))}
        self.listed = [place for place in given.values() if place.is_dir()]
        if missing := [key for key, place in given.items() if not place.exists()]:
            raise UserError(
                f"data.{missing[0]}: {given[missing[0]]} does not exist. If the data has moved, "
                f"give its new place as data.{missing[0]}."
            )
        self.folders = {key: it if it.is_dir() else it.parent for key, it in given.items()}

    def names(self, paths: Iterable[Path]) -> list[str]:
        return [self._name(str(path)) for path in paths]

    def paths(self, names: list[str]) -> list[Path]:
        # A setting that is no longer given leads nowhere, and the sample is found by content.
        pairs = (name.partition("/")[::2] for name in names)
        return [Path(os.path.normpath(f"{self.folders.get(key, key)}/{it}")) for key, it in pairs]

    def sample(self, entry: Entry) -> Sample:
        image, *more_images = self.paths(entry["images"])
        masks = self.paths(entry["masks"])
        return Sample(
            entry["name"],
            image,
            masks[0] if masks else None,
            entry["form"],
            entry.get("page"),
            entry.get("group"),
            tuple(more_images),
            tuple(masks[1:]),
            tuple(entry.get("mask_classes", ())),
        )

    def listing(self, lists: list[Path]) -> str:
        """A fingerprint of all files' names, and of the contents of those that list samples."""
        names = [self.names(list_files(folder)) for folder in self.listed]
        return digest([*names, *sorted(file_digests(lists).values())])

    def _name(self, path: str) -> str:
        for key, folder in self.folders.items():
            if path.startswith(f"{folder}{os.sep}"):
                return f"{key}/{path[len(str(folder)) + 1 :].replace(os.sep, '/')}"
        key, folder = next(iter(self.folders.items()))
        return f"{key}/{Path(os.path.relpath(path, folder)).as_posix()}"
