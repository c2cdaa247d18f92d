"""Finding, understanding, checking and reading data sets. Only `loader` imports torch."""

from segaug.data.bands import CEILING, FLOOR, MISSING, SCALE, Bands, read_image
from segaug.data.check import Survey, check_dataset
from segaug.data.classes import ClassMap
from segaug.data.dataset import Dataset
from segaug.data.io import read_mask
from segaug.data.listing import list_images
from segaug.data.opening import open_dataset
from segaug.data.pictures import colorize, overlay
from segaug.data.record import reopen_dataset, save_record
from segaug.data.sample import Sample
from segaug.data.tiff import page_count

__all__ = [
    "CEILING",
    "FLOOR",
    "MISSING",
    "SCALE",
    "Bands",
    "ClassMap",
    "Dataset",
    "Sample",
    "Survey",
    "check_dataset",
    "colorize",
    "list_images",
    "open_dataset",
    "overlay",
    "page_count",
    "read_image",
    "read_mask",
    "reopen_dataset",
    "save_record",
]
