"""Translation of torch.export programs (.pt2) to TorchScript. `file_translation.py` is the entry point."""
