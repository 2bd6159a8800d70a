"""Conversion between Python values and IValues, by a tree of codecs built from a type."""
