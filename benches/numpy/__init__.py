"""`rgtensor.numpy` beside NumPy."""
