"""Module paths that tinygrad programs import from."""
