"""Load, faults, limits and growth: what takes too long, or too much memory, for the test suite."""
