"""One file for each way to store a data set. Each gives a `Description`; some also draw labels."""

from segaug.data.formats import class_masks, coco, labelme, yolo
from segaug.data.formats.shapes import Drawing
from segaug.data.sample import Sample

_DRAWERS = {
    "class_masks": class_masks.draw,
    "coco": coco.draw,
    "labelme": labelme.draw,
    "yolo": yolo.draw,
}


def draw(sample: Sample) -> Drawing:
    """The labels of a sample of any form but "mask"."""
    return _DRAWERS[sample.form](sample)
