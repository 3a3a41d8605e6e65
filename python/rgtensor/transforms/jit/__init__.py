"""`jit`, which accepts what it can key and replay, and raises on all else."""
