"""Graph rewrites that are independent of the backend."""
