"""Lowering to oneDNN kernels, with weight packing and a cost model for the CPU."""
