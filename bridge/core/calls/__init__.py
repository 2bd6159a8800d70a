"""Calls into TorchScript: methods, compilation units, their locking, and replay."""
