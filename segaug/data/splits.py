"""Dividing the training images: a share for validation, and a share whose labels are used."""

import hashlib
import os

from segaug.data.sample import Sample


def hold_out(samples: list[Sample], share: float) -> tuple[list[Sample], list[Sample]]:
    """Training and validation samples, at least one of each.

    An image's side depends on its name, not on the seed, the folder's place or the other images,
    except in sets so small that one side would be empty or validation the larger.
    """
    lots = [_lot(sample) for sample in samples]
    if len(set(lots)) == 1:
        lots = list(range(len(samples)))
    ranked = sorted(set(lots))
    count = min(max(1, sum(lot < share * 2**32 for lot in ranked)), len(ranked) // 2)
    drawn = list(zip(samples, lots, strict=True))
    train = [sample for sample, lot in drawn if lot >= ranked[count]]
    return train, [sample for sample, lot in drawn if lot < ranked[count]] or train


def thin_out(samples: list[Sample], share: float) -> tuple[list[Sample], list[Sample]]:
    """An evenly spaced share, so that it covers every city or drive, and the rest."""
    count = max(1, round(share * len(samples)))
    chosen = {(2 * k + 1) * len(samples) // (2 * count) for k in range(count)}
    return (
        [sample for k, sample in enumerate(samples) if k in chosen],
        [sample for k, sample in enumerate(samples) if k not in chosen],
    )


def _lot(sample: Sample) -> int:
    # Roboflow's augmented copies of one photograph differ only after ".rf.", and stay together.
    photograph = sample.name.partition(".rf.")[0]
    return int.from_bytes(hashlib.sha256(os.fsencode(photograph)).digest()[:4])
