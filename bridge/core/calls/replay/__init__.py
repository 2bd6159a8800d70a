"""Replay of a small call in one JNI call.

Converting a small array takes about twenty JNI calls, which is longer than a small model runs. So when a fast
method is called repeatedly with one input signature (the same nesting, keys, ranks and dtypes), it gets
buffers for that signature, and a graph that reads them, runs the method and writes the result back. Only
input signatures that the codecs have already accepted are replayed.
"""
