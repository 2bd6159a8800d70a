"""`load` and `inspect`, which select a reader for a file, and the current process or a worker."""
