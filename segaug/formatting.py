"""Counts and lists as they stand in messages."""

import difflib
from collections.abc import Collection, Sequence

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def some(items: Sequence[object], limit: int = 3) -> str:
    """The first few items, and how many more there are."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + rest


def nearest(name: str, known: Collection[str], count: int = 1) -> str:
    """What a mistyped name may have meant."""
    return " or ".join(difflib.get_close_matches(name, known, n=count, cutoff=0))


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.2f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def with_page(path: str, page: int | None) -> str:
    return path if page is None else f"{path}[{page}]"


def spreadsheet_text(text: str) -> str:
    """A CSV cell that a spreadsheet shows, and does not run as a formula."""
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text


def what_was_resampled(images: int, groups: int) -> str:
    if groups == 1 < images:
        return "the images of one group, which tells nothing of other groups"
    return counted(groups, "group" if groups < images else "image")
