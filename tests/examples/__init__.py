"""The examples that run pretrained models."""
