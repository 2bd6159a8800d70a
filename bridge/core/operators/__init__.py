"""Every operator that libtorch has registered, as `bridge.ops`."""
