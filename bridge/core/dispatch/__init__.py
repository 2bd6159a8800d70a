"""Argument classification and the dispatch cache, shared by `bridge.ops` and `bridge.java`."""
