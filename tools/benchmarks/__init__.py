"""The parts of `tools/benchmark.py`. Each has `rows(scratch)`, which times it."""
