"""Tools for developing the project. Run each as `python -m scripts.NAME`."""
