"""Safe calls on any Java class, published as `bridge.java`."""
