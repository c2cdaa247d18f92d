"""Proposing a description from names and pixels, once for the whole data set."""
