"""Single operations on the CPU."""
