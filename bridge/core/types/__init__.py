"""Facades for types."""
