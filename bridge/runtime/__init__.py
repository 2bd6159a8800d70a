"""Settings, jars, the JVM, native memory and error translation."""
