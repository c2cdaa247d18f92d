"""Dividing the training images: a share for validation, and a share whose labels are used."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence


def draw_lots(groups: Iterable[str], share: float) -> set[str]:
    """The groups that validate: at least one, and at most half. None, if there is only one.

    A group's side depends on its name, not on the seed, the folder's place or the other groups,
    except in sets so small that one side would be empty or validation the larger.
    """
    ranked = sorted(set(groups), key=_lot)
    count = min(max(1, sum(_lot(group) < share * 2**32 for group in ranked)), len(ranked) // 2)
    return set(ranked[:count])


def hold_out(groups: Sequence[str], classes: Sequence[set[int]], share: float) -> set[str]:
    """The groups that validate, given each sample's group and classes.

    After `draw_lots`, groups change sides until each class is on both, as far as one move can
    bring that about without taking another class off a side.
    """
    shown: dict[str, set[int]] = defaultdict(set)
    for group, labels in zip(groups, classes, strict=True):
        shown[group] |= labels
    sizes, val = Counter(groups), draw_lots(groups, share)
    if 2 * sum(sizes[group] for group in val) > len(groups):
        val = _up_to_share(sizes, share)
    holders = defaultdict(list)
    for group in sorted(shown, key=_lot):
        for label in shown[group]:
            holders[label].append(group)
    in_val = Counter(label for group in val for label in shown[group])

    def move(group: str) -> None:
        in_val.update(dict.fromkeys(shown[group], -1 if group in val else 1))
        val.symmetric_difference_update([group])

    def can_validate(group: str) -> bool:
        return all(len(holders[label]) - in_val[label] > 1 for label in shown[group])

    # Training comes first: a class that it lacks cannot be learned. The rarest choose first.
    rarest = sorted(holders, key=lambda label: (len(holders[label]), label))
    for label in rarest:
        if in_val[label] == len(holders[label]):
            move(holders[label][-1])
    for label in rarest:
        if not in_val[label] and (spare := next(filter(can_validate, holders[label]), None)):
            move(spare)
    return val or draw_lots(groups, share)


def evenly_spaced[Item](items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` items from all along the sequence, so that they cover every city or drive."""
    count = min(count, len(items))
    return [items[(2 * k + 1) * len(items) // (2 * count)] for k in range(count)]


def _up_to_share(sizes: Mapping[str, int], share: float) -> set[str]:
    """The smallest groups, for where the lots fell on one that holds most of the samples."""
    smallest, *others = sorted(sizes, key=lambda group: (sizes[group], _lot(group)))
    val, room = {smallest}, share * sum(sizes.values()) - sizes[smallest]
    for group in others:
        if (room := room - sizes[group]) >= 0:
            val.add(group)
    return val


def _lot(group: str) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(group)).digest()[:4])
