"""Facades for values. Pickles store the modules and names of these classes: they are a storage format."""
