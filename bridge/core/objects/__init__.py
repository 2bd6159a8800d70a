"""Script classes, their instances and modules."""
