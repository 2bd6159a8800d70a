"""The implementation of `Module.optimize`. `pipeline.py` lists the passes."""
