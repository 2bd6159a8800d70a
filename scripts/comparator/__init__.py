"""Measures the default tolerance of `compare` on published models with planted errors."""
