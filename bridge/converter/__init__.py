"""`convert`, and validation of its output."""
