"""Static inspection of model files. `inspector.py` is the entry point."""
