"""Finding, understanding, checking and reading data sets. Only `loader` imports torch."""

from segaug.data.check import Survey, check_dataset
from segaug.data.classes import ClassMap
from segaug.data.dataset import Dataset, open_dataset
from segaug.data.io import read_image, read_mask
from segaug.data.listing import list_images
from segaug.data.pictures import colorize, overlay
from segaug.data.sample import Sample

__all__ = [
    "ClassMap",
    "Dataset",
    "Sample",
    "Survey",
    "check_dataset",
    "colorize",
    "list_images",
    "open_dataset",
    "overlay",
    "read_image",
    "read_mask",
]
