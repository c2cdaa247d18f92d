"""Choosing which images to label."""
