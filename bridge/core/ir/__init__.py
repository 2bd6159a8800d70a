"""Access to libtorch's graphs, and analyses of them."""
