"""Functions that are stored with their weights, for Python, Rust and browsers."""
