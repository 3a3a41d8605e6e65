"""Layers, optimisers and training."""
