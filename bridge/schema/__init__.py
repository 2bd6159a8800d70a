"""Signatures and the Java-to-Python API mapping, as data. Nothing here needs the JVM."""
