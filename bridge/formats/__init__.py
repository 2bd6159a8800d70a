"""Readers and writers of model files. No module here starts a JVM or executes code from a file."""
