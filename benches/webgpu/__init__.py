"""Shaders, on an adapter or through a compiler for one."""
