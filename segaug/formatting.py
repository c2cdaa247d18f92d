"""Counts and lists as they stand in messages."""

from collections.abc import Sequence


def some(items: Sequence[object], limit: int = 3) -> str:
    """The first few items, and how many more there are."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
