"""GGUF files, under tinygrad's name for this module."""

from ..nn.files.gguf import gguf_load

__all__ = ["gguf_load"]
