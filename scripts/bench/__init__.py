"""Benchmarks: `python -m scripts.bench [SECTION[:NAME,...]]...`."""
