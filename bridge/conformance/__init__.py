"""Comparison of a model's results across runtimes, and search for the first divergence."""
