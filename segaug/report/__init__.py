"""A run as one HTML page, and a comparison as one picture."""

from segaug.report.page import write_report

__all__ = ["write_report"]
