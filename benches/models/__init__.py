"""Inference with whole models."""
