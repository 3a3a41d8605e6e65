"""Checkpoints, other libraries' files, archives and downloads."""
