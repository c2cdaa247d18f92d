"""`review.html`: the most disputed masks, with the disputed regions drawn."""

import heapq
from pathlib import Path
from typing import Any

import numpy as np

from segaug.data import Dataset
from segaug.evaluation.review import SURE_LEAD, Dispute
from segaug.formatting import with_page
from segaug.report.gallery import RED, View, legend_of, panels, shrink
from segaug.report.html import write_page

ORANGE = (250, 190, 110)
_MARK = b'<meta name="generator" content="segaug review">'


class ReviewPage:
    """Keeps small copies of the `count` most disputed images, so that none is predicted twice."""

    def __init__(self, dataset: Dataset, count: int) -> None:
        self.dataset, self.count, self.reviewed = dataset, count, 0
        self.kept: list[tuple[Any, ...]] = []

    def add(self, dispute: Dispute) -> None:
        self.reviewed += 1
        score = dispute.entry["score"]
        if score <= (self.kept[0][0] if len(self.kept) == self.count else 0):
            return
        image = self.dataset.bands.preview(dispute.image)
        *parts, leads = map(shrink, (image, dispute.labels, dispute.prediction, dispute.leads))
        view = View(dispute.sample.name, False, *parts)
        keep = heapq.heapreplace if len(self.kept) == self.count else heapq.heappush
        keep(self.kept, (score, -self.reviewed, dispute.entry, view, leads))

    def write(self, path: Path, title: str) -> None:
        classes, rows = self.dataset.classes, []
        maps: list[np.ndarray] = []
        for *_, entry, view, leads in sorted(self.kept, reverse=True):
            marked = view.marked({ORANGE: leads > 0, RED: leads >= SURE_LEAD})
            name = with_page(entry["image"], entry["page"])
            rows.append((name, entry, panels(view, classes, marked)))
            maps += view.truth, view.prediction
        content = {"title": title, "reviewed": self.reviewed, "rows": rows}
        write_page(path, "review.html", content | {"colors": maps and legend_of(maps, classes)})


def is_review(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK in file.read(1024)
