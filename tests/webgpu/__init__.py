"""Shaders, adapters and their limits."""
