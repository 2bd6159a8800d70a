"""The facade base class, native memory, stacks and enum tables, used by every other core package."""
