"""Analyses of graphs. None of them modifies a graph."""
