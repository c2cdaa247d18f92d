"""Counts and lists as they stand in messages."""

import difflib
from collections.abc import Collection, Sequence


def some(items: Sequence[object], limit: int = 3) -> str:
    """The first few items, and how many more there are."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + rest


def nearest(name: str, known: Collection[str], count: int = 1) -> str:
    """What a mistyped name may have meant."""
    return " or ".join(difflib.get_close_matches(name, known, n=count, cutoff=0))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
