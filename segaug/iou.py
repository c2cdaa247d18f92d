"""IoU from pixel counts, for numpy and torch alike: scoring saved predictions needs no torch."""

from typing import Any


def overlap_and_union(confusion: Any) -> tuple[Any, Any]:
    """Per row of truth. Columns past the last row are predictions of no class: misses, no more."""
    hits = confusion.diagonal()
    return hits, confusion.sum(1) + confusion.sum(0)[: len(hits)] - hits
